"""fleet.json, read into a frozen, validated Plan."""
