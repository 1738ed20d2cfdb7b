"""Typer commands: parse, call, print. Each imports its libraries only when it runs."""
