"""The repository of a fleet whose project was moved or copied after its launch."""

from pathlib import Path
from typing import Any

from fleet.base.files import after_move
from fleet.base.layout import Layout
from fleet.hosts.runtime import runtime_folder


def relocated(launch: dict[str, Any], root: Path) -> dict[str, Any]:
    """A `launched` event, with the paths of the project that holds the fleet now."""
    if not launch.get("socket") or _was_at(launch, root):
        return launch
    if not launch["repository"]:
        return launch | {"git_dir": launch["git_dir"] and str(Layout(root).git_dir)}
    old_top = Path(launch["repository"])
    for top in (root, *root.parents):
        if _was_at(launch, old_top / root.relative_to(top)) and (top / ".git").exists():
            git_dir = after_move(Path(launch["git_dir"]), old_top, top)
            # That of a linked worktree or a submodule lies outside the project, and may have stayed behind.
            return launch | {"repository": str(top), "git_dir": str(git_dir) if git_dir.is_dir() else launch["git_dir"]}
    return launch


def _was_at(launch: dict[str, Any], root: Path) -> bool:
    """Whether the fleet's folder was `root` at that launch. The folder of its socket is named for that path."""
    return Path(launch["socket"]).parent.name == runtime_folder(root).name
