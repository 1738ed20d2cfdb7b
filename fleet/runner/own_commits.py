"""The messages of an agent's own commits, from which fleet's commit takes its subject and its footers.

They are read as plain files, since no git may run on a folder that the agent wrote.
"""

import contextlib
import json
import re
import zlib
from pathlib import Path

from fleet.base.files import open_regular, read_text, write_atomic
from fleet.base.text import one_line
from fleet.runner.secrets import Secrets

_FILE = "commit-bodies.json"  # beside the private git folder, where the agent cannot write
_MAKES_A_COMMIT = r"commit(?: \(\w+\))?|cherry-pick|revert|rebase \((?:pick|continue|reword|squash|fixup)\)"
_COMMITTED = re.compile(rf"^\w+ ([0-9a-f]{{40,64}}) [^\t\n]*\t(?:{_MAKES_A_COMMIT}):", re.MULTILINE)
_REFLOG_ENTRY = re.compile(rf"^(\w+) (\w+) [^\t\n]*(?:\t({_MAKES_A_COMMIT}): (.+))?", re.MULTILINE)
_REPLACES = ("(amend)", "(reword)", "(squash)", "(fixup)")
_LIMIT, _MOST = 100_000, 100


def save_bodies(git_dir: Path, secrets: Secrets) -> None:
    """Save the body of each commit, redacted. The runner does this, since it alone knows the secrets."""
    if commits := _COMMITTED.findall(_reflog(git_dir))[-_MOST:]:
        bodies = {id: secrets.redact_text(_body(git_dir / "objects" / id[:2] / id[2:])) for id in commits}
        write_atomic(git_dir.with_name(_FILE), json.dumps(bodies))


def commit_messages(git_dir: Path) -> list[str]:
    """Return the messages of the commits that an agent made and did not amend or reset away, oldest first."""
    history: dict[str, list[str]] = {}
    head, bodies = "", _saved_bodies(git_dir)
    for before, head, kind, subject in _REFLOG_ENTRY.findall(_reflog(git_dir)):
        earlier = history.get(before, [])
        if subject:
            text = f"{one_line(subject)}\n\n{bodies.get(head, '')}".rstrip("\n")
            history[head] = [*(earlier[:-1] if kind.endswith(_REPLACES) else earlier), text]
    return history.get(head, [])


def _reflog(git_dir: Path) -> str:
    logs = git_dir / "logs"
    return "" if logs.is_symlink() else read_text(logs / "HEAD", _LIMIT, tail=True) or ""


def _saved_bodies(git_dir: Path) -> dict[str, str]:
    """Return each body by its commit."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        return dict(json.loads(git_dir.with_name(_FILE).read_bytes()))
    return {}


def _body(loose: Path) -> str:
    """Return nothing of a commit that is too long: cutting it could cut a secret in two."""
    if loose.parent.is_symlink() or loose.parent.parent.is_symlink():
        return ""
    with contextlib.suppress(OSError, zlib.error):
        if file := open_regular(loose):
            with file:
                content = (stream := zlib.decompressobj()).decompress(file.read(_LIMIT), _LIMIT)
            if stream.eof:
                return "\n\n".join(content.decode(errors="replace").split("\n\n")[2:]).strip()
    return ""
