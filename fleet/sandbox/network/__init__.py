"""The one way out of a job's empty network namespace."""
