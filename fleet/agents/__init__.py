"""One file for each agent CLI: how to start it and how to read its events."""
