"""The one way out of a job's sandbox to the network."""
