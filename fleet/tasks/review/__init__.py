"""Asking reviewers and judges, and reading their answers."""
