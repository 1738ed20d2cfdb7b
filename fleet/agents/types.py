"""The table of worker types. Each provider maps these tools to its own; the sandbox enforces the rest."""

from typing import Literal, NamedTuple

Tool = Literal["read", "search", "write", "edit", "shell", "web"]


class WorkerType(NamedTuple):
    """What a worker of one `type` may do."""

    tools: tuple[Tool, ...]
    writes_output: bool = True
    writes_workspace: bool = False
    public_network: bool = False


TYPES = {
    "read-only": WorkerType(("read", "search"), writes_output=False),
    "reviewer": WorkerType(("read", "search", "write")),
    "research": WorkerType(("read", "search", "write", "web"), public_network=True),
    "write": WorkerType(("read", "search", "write", "edit"), writes_workspace=True),
    "code-run": WorkerType(("read", "search", "write", "edit", "shell"), writes_workspace=True),
}
