"""State as tables, logs and reports. Reads only."""
