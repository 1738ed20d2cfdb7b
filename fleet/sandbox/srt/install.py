"""Finds srt and Node, and has srt write a command line."""

import json
import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fleet.base.errors import FleetError
from fleet.base.files import read_text
from fleet.base.text import one_line
from fleet.sandbox.environment import real_home, search_path
from fleet.sandbox.paths import is_program, within, within_any

VERSION = "0.0.84"  # exactly: what a setting means has changed from one release to the next
_INSTALL = f"Install it, with Node 22.12 or later: `npm install -g @anthropic-ai/sandbox-runtime@{VERSION}`."
_HERE = Path(__file__).resolve().parent
TOOLS = _HERE.parents[2] / ".tools"  # where scripts/quickstart installs both, if fleet runs from a checkout


class Install(NamedTuple):
    """Where srt's package is, and the Node that runs it."""

    node: str
    package: str
    environ: Mapping[str, str]  # no more than a version manager's `node` needs to find the real one

    @classmethod
    def find(cls, launcher: Mapping[str, str], untrusted: Sequence[str]) -> "Install":
        """Find srt and Node. Both run outside the sandbox, so neither may come from a tree that a worker writes."""
        folders = [*search_path(launcher), *search_path(os.environ)]  # a snapshot's launcher has only git's
        folders = [folder for folder in folders if _is_trusted(folder, untrusted)]
        packages = [_package(srt) for srt in _programs("srt", folders, "npm/node_modules/.bin", untrusted)]
        package = next((package for package in packages if _version(package) == VERSION), None)
        node = next(_programs("node", folders, "node/bin", untrusted), None)
        if package and node:
            return cls(node, package, {"HOME": real_home(launcher), "PATH": os.pathsep.join([os.defpath, *folders])})
        if packages and not package:
            raise FleetError(f"Fleet needs srt {VERSION}, and the one on PATH is another version or a shim. {_INSTALL}")
        missing = "Node, which srt needs," if package else "srt"
        raise FleetError(f"{missing} is not on PATH, outside the workspace and the granted folders. {_INSTALL}")

    def wrap(self, settings: Mapping[str, Any], command: str) -> list[str]:
        """Have srt turn its settings and a shell command into a confined command line.

        srt protects some names below its own working folder by adding files there, so it runs in an empty one.
        """
        with tempfile.TemporaryDirectory(prefix="fleet-srt-") as empty:
            ran = subprocess.run(
                [self.node, str(_HERE / "wrap.mjs"), self.package],
                input=json.dumps({"settings": settings, "command": command}).encode(),
                capture_output=True,
                env=self.environ,
                cwd=empty,
                start_new_session=True,
            )
        if ran.returncode or not ran.stdout:
            said = one_line(ran.stderr.decode(errors="replace"), 400) or f"exit code {ran.returncode}"
            raise FleetError(f"srt failed under {self.node} ({said}). {_INSTALL}")
        return shlex.split(os.fsdecode(ran.stdout))


def _programs(name: str, folders: Sequence[str], in_tools: str, untrusted: Sequence[str]) -> Iterator[str]:
    paths = dict.fromkeys(f"{folder}/{name}" for folder in (TOOLS / in_tools, *folders))
    return (path for path in paths if is_program(path) and _is_trusted(path, untrusted))


def _is_trusted(path: str, untrusted: Sequence[str]) -> bool:
    """Return whether no job can write `path`. TOOLS may lie in a workspace, but is always read-only."""
    return all(within(name, str(TOOLS)) or not within_any(name, untrusted) for name in (path, os.path.realpath(path)))


def _package(srt: str) -> str:
    """Return the package's folder, given the `srt` command, which is a link to its dist/cli.js."""
    return os.path.dirname(os.path.dirname(os.path.realpath(srt)))


def _version(package: str) -> object:
    try:
        return json.loads(read_text(Path(package, "package.json"), 100_000) or "")["version"]
    except (ValueError, KeyError, TypeError):
        return None
