"""`fleet init`: a first plan that fits the project."""
