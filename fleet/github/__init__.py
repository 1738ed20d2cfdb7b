"""GitHub: its API, issues, pull requests, pushing to `origin`, and the consent that an event must carry."""
