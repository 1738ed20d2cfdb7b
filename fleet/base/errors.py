"""The errors that fleet expects. Anything else that reaches the command line is a bug."""


class FleetError(Exception):
    """Bad input or a refusal. The message names the cause and the fix."""
