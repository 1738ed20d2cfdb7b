"""Any program as a worker: the prompt on stdin, the final message on stdout, and exit 0 for success."""

from collections import deque
from collections.abc import Mapping

from fleet.agents.prices import Prices
from fleet.agents.provider import Conclusion, Event, Invocation, Login, Provider, Reader, Request, Site
from fleet.base.text import last_line, one_line

MESSAGE_LIMIT = 1_000_000  # characters; of a longer output, the end is kept


class CommandReader(Reader):
    """Logs each line that a program prints, and keeps the end of its output as the final message."""

    def __init__(self, request: Request) -> None:
        super().__init__(Prices(unlisted=request.price))
        self._tail: deque[str] = deque()
        self._size = 0

    def feed(self, line: str) -> list[Event]:
        if self._tail and len(self._tail[-1]) < 4096:  # many short lines would cost more than their text
            self._tail[-1] += line
        else:
            self._tail.append(line)
        self._size += len(line)
        while self._size - len(self._tail[0]) >= MESSAGE_LIMIT:
            self._size -= len(self._tail.popleft())
        return [Event("say", line.removesuffix("\n"))]

    def conclude(self, exit_code: int | None, stderr: str) -> Conclusion:
        self.message = "".join(self._tail)[-MESSAGE_LIMIT:]  # doing so for every line would take quadratic time
        if exit_code == 0:
            return Conclusion("ok")
        said = last_line(stderr, self.message)
        return Conclusion("failed", f"exit {exit_code}" + (f": {one_line(said)}" if said else ""))


class Command(Provider):
    program = None
    install = ""

    def refusal(self, request: Request) -> str | None:
        if not request.command:
            return "provider `command` needs a `command` to run"
        if request.deny_tools:
            return "a `command` has no tools to deny; set `deny_tools` to [] here, or choose a narrower `type`"
        if request.mcp or request.subagents:
            key, off = ("mcp", "[]") if request.mcp else ("subagents", "false")
            return f"a `command` cannot use `{key}`; set it to {off} here, or choose an agent as the `provider`"
        return None

    def login(self, request: Request, environ: Mapping[str, str]) -> Login:
        return Login("none needed", "")

    def start(self, request: Request, site: Site) -> tuple[Invocation, Reader]:
        return Invocation(request.command, {}), CommandReader(request)
