"""The last step before a job's program, so that a missing one fails alike on every back end."""

from collections.abc import Sequence

from fleet.base.errors import FleetError

EXEC = """
command -v -- "$1" >/dev/null || {
    printf 'fleet: %s: command not found. Install it, or put it on PATH.\\n' "$1" >&2
    exit 127
}
exec "$@"
"""


def shell_command(script: str, argv: Sequence[str]) -> list[str]:
    """Runs `script` with `argv` as its arguments, which the shell never reads as code."""
    if not argv or any("\0" in word for word in argv):
        raise FleetError("A command cannot be empty or hold a NUL character. Correct it in fleet.json.")
    return ["/bin/sh", "-c", script, "fleet", *argv]


def exit_code(status: int) -> int:
    """As a shell reports it: 128 plus the number of the signal that ended the program."""
    return 128 - status if status < 0 else status
