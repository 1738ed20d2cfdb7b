"""What a search writes into an attempt's commit beyond its outcome, and reads back from there."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from fleet.base.text import one_line
from fleet.repo.repository import CommitInfo
from fleet.tasks.history import TRIED, Decided

# Which eval and check decided; what was then known of the best; the metric's unit; the baseline, for the constraints.
EVAL, CHECK, BELIEF, UNIT, LIMITS = "Fleet-Eval", "Fleet-Check", "Fleet-Belief", "Fleet-Unit", "Fleet-Limits"
# The agent failed; the files that it changed; those that it was not allowed to; the commit of the notes after it.
AGENT, FILES, REJECTED, NOTES = "Fleet-Agent", "Fleet-Files", "Fleet-Rejected", "Fleet-Notes"
ARTIFACTS = "Fleet-Artifacts"  # its eval's files were saved

_OUTPUT = "The end of what it printed:"
_ROOM = 900  # of one trailer


class Body(NamedTuple):
    """The body of an attempt's commit."""

    message: str = ""  # the agent's last
    output: str = ""  # of the eval, or of the job that failed

    @property
    def text(self) -> str:
        quoted = (f"| {line}" for line in self.output.strip("\n").splitlines())
        return "\n".join([self.message.strip(), "", _OUTPUT, *quoted])

    @classmethod
    def of(cls, commit: CommitInfo) -> "Body":
        """Earlier releases wrote only the output of a crash, as it was."""
        message, marker, output = f"\n{commit.body}".rpartition(f"\n{_OUTPUT}")
        if not marker:
            return cls("", commit.body)
        return cls(message.strip(), "\n".join(line[2:] for line in output.strip("\n").split("\n")))


def as_list(paths: Sequence[str]) -> str:
    """Return as many of the paths as a trailer has room for."""
    names = [one_line(path, 10_000)[-70:] for path in paths[:20]]
    while len(text := json.dumps(names)) > _ROOM:
        names.pop()
    return text


def list_in(decided: Decided, trailer: str) -> list[str]:
    return list(json.loads(decided.entry.trailers.get(trailer, "[]")))


def agent_failed(decided: Decided) -> bool:
    return AGENT in decided.entry.trailers


def is_agents(decided: Decided) -> bool:
    """Whether this is an agent's attempt, and neither the baseline nor a try of the user's."""
    return bool(decided.n) and TRIED not in decided.entry.trailers
