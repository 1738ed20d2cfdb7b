"""Tasks: the ways of working, which nest. Each decides what to run next, and asks its scope to run it."""
