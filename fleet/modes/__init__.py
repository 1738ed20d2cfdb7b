"""What to run next, for each type of fleet."""
