"""The guard of `"dangerous_commands": "block"`: the hook that a CLI runs before a shell command, and its record."""

import shlex

from fleet.agents import guard_hook
from fleet.agents.data import Data
from fleet.agents.home import AgentFolder
from fleet.agents.provider import Event, Request, Site
from fleet.agents.stream import tool_call
from fleet.agents.tails import FileTail

_RECORD = "blocked.jsonl"


class Guard:
    """One job's guard. If the plan asks for none, `command` is empty."""

    def __init__(self, request: Request, site: Site, folder: AgentFolder) -> None:
        hook = [site.python, "-I", "-S", guard_hook.__file__, str(folder.inside / _RECORD)]
        self.command = hook if request.blocks_dangers else []
        self._record = FileTail(folder.path / _RECORD)

    def hooks(self, tool: str) -> list[dict[str, object]]:
        """Return the hooks for a shell tool, in the form that claude, codex and gemini share."""
        script = f"{shlex.join(self.command)} || exit 2"  # after any other failure, they would run the command
        return [{"matcher": tool, "hooks": [{"type": "command", "command": script}]}] if self.command else []

    def blocked(self) -> list[Event]:
        """Return an event, such as `force-pushes: git push -f`, for each command refused since the last call."""
        entries = map(Data.parse, self._record.lines() if self.command else ())
        calls = (tool_call("; ".join(why.text for why in each["warnings"].items), each) for each in entries)
        return [call._replace(kind="blocked") for call in calls]
