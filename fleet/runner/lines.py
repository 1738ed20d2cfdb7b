"""A byte stream as redacted lines, in bounded memory."""

from fleet.runner.secrets import Secrets

LONGEST = 2 * 2**20  # of an event
LONGEST_TEXT = 2**17  # of plain text, which loses nothing by coming in pieces


class Lines:
    def __init__(self, secrets: Secrets, longest: int = LONGEST) -> None:
        self._secrets, self._longest = secrets, max(longest, 2 * secrets.longest)
        self._rest = bytearray()

    def feed(self, data: bytes) -> list[str]:
        """Whole lines, with their newline. An endless line comes in pieces, and b"" gives what is left."""
        self._rest += data
        if not data:
            ready, self._rest = self._rest, bytearray()
        elif b"\n" in data:
            cut = self._rest.rindex(b"\n") + 1
            ready, self._rest = self._rest[:cut], self._rest[cut:]
        elif len(self._rest) > self._longest:
            redacted = bytearray(self._secrets.redact(bytes(self._rest)))
            cut = len(redacted) - self._secrets.longest  # the rest may be the start of a secret
            ready, self._rest = redacted[:cut], redacted[cut:]
        else:
            return []
        # Not splitlines(): the CLIs print U+2028 inside JSON strings.
        *whole, last = self._secrets.redact(bytes(ready)).decode(errors="replace").split("\n")
        return [line + "\n" for line in whole] + ([last] if last else [])
