"""What every layer shares. Standard library only, and quick to import."""
