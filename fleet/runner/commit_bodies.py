"""Saving the bodies of an agent's own commit messages, redacted, so that fleet's commit can keep their footers."""

import contextlib
import json
import re
import zlib
from pathlib import Path

from fleet.base.files import open_regular, read_text, write_atomic
from fleet.runner.secrets import Secrets

_FILE = "commit-bodies.json"  # beside the private git folder, where the agent cannot write
MAKES_A_COMMIT = (
    r"commit(?: \(\w+\))?|cherry-pick|revert|rebase \((?:pick|continue|reword|squash|fixup)\)"  # in a reflog
)
_COMMITTED = re.compile(rf"^\w+ ([0-9a-f]{{40,64}}) [^\t\n]*\t(?:{MAKES_A_COMMIT}):", re.MULTILINE)
_LIMIT, _MOST = 100_000, 100


def save_bodies(git_dir: Path, secrets: Secrets) -> None:
    """Read the commits as plain files, since no git may run on a folder that the agent wrote."""
    logs = git_dir / "logs"
    reflog = None if logs.is_symlink() else read_text(logs / "HEAD", _LIMIT, tail=True)
    if commits := _COMMITTED.findall(reflog or "")[-_MOST:]:
        bodies = {id: secrets.redact_text(_body(git_dir / "objects" / id[:2] / id[2:])) for id in commits}
        write_atomic(git_dir.with_name(_FILE), json.dumps(bodies))


def saved_bodies(git_dir: Path) -> dict[str, str]:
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
