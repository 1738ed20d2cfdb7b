"""A CLI's settings: the user's own, which fleet only reads, and the worker's, which it writes."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from fleet.agents.data import Data
from fleet.agents.provider import GivenSkill, Site
from fleet.base.errors import FleetError
from fleet.base.files import remove, write_atomic
from fleet.base.jsonc import to_json

# Not ~/.claude or ~/.codex: a CLI that is installed there is mounted read-only over the private home.
FOLDER = ".fleet-agent"


def user_folder(environ: Mapping[str, str], variable: str, default: str) -> Path:
    """Return the folder that `variable` names, else `default` in the user's home."""
    return expand(environ.get(variable) or f"~/{default}", environ)


def expand(path: str, environ: Mapping[str, str]) -> Path:
    """Expand a leading `~/` by the HOME in `environ`."""
    return Path(environ.get("HOME") or Path.home(), path[2:]) if path.startswith("~/") else Path(path)


def read_settings(path: Path) -> Data:
    """Read one of the user's TOML or JSON files, which may have comments. A missing file is empty."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix == ".toml":
            import tomllib

            return Data(tomllib.loads(text))
        text = to_json(text)
        return Data(json.loads(text) if text.strip() else None)
    except (FileNotFoundError, NotADirectoryError):
        return Data()
    except (OSError, ValueError) as error:
        raise FleetError(f"Cannot read {path}: {error}. Repair that file, or move it away.") from None


class AgentFolder:
    """The CLI's settings folder in the private home.

    An earlier job or `setup` may have left anything there, links included. All of it is deleted, except for the
    folder `keep`, which holds the conversation to resume.
    """

    def __init__(self, site: Site, keep: str | None) -> None:
        self.path = site.home / FOLDER
        self.inside = site.home_inside / FOLDER
        self.login_files: list[Path] = []
        if self.path.is_symlink() or not self.path.is_dir():
            remove(self.path)
            self.path.mkdir(mode=0o700, parents=True)
        self.path.chmod(0o700)
        _clear(self.path, Path(keep or "").parts)

    def write(self, name: str, content: str | Mapping[str, object], *, login: bool = False) -> str:
        """Write text, or a table as JSON, and return the path that the agent sees."""
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomic(self.path / name, content if isinstance(content, str) else json.dumps(content), mode=0o600)
        if login:
            self.login_files.append(self.path / name)
        return str(self.inside / name)

    def copy(self, name: str, source: Path) -> None:
        """Copy a large file of the user's, which is deleted with the login."""
        import shutil

        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        self.login_files.append(shutil.copyfile(source, self.path / name))

    def link_skills(self, name: str, skills: Iterable[GivenSkill]) -> None:
        """Make the folder in which the CLI looks for skills, with a link to each."""
        for skill in (Path(each.folder) for each in skills):
            (self.path / name).mkdir(parents=True, exist_ok=True)
            (self.path / name / skill.name).symlink_to(skill)


def _clear(folder: Path, keep: tuple[str, ...]) -> None:
    """Empty the folder, but for the one below it whose path has these parts."""
    for path in list(folder.iterdir()):
        if (path.name,) != keep[:1] or path.is_symlink() or not path.is_dir():
            remove(path)
        elif keep[1:]:
            _clear(path, keep[1:])
