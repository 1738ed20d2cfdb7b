"""The one way in which fleet runs git on the host."""

import contextlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from subprocess import PIPE
from typing import IO, Any, BinaryIO, NamedTuple

from fleet.base.errors import FleetError
from fleet.base.text import visible

_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "core.attributesFile": os.devnull,
    "core.splitIndex": "false",
    "core.sparseCheckout": "false",
    "core.quotePath": "false",
    "core.filesRefLockTimeout": "10000",
    "core.packedRefsTimeout": "10000",
    "commit.gpgSign": "false",
    "i18n.commitEncoding": "UTF-8",
    "i18n.logOutputEncoding": "UTF-8",
    "merge.renormalize": "false",
    "worktree.useRelativePaths": "false",
}
_ENVIRONMENT = {"GIT_ATTR_NOSYSTEM": "1", "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
NO_USER_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
NEWER_GIT = (  # how to get one where the system's own package is too old, as on Ubuntu 22.04 and Debian 11
    "on Ubuntu, `sudo add-apt-repository ppa:git-core/ppa && sudo apt update && sudo apt install git`; "
    "on any system, `conda install -c conda-forge git` or `brew install git`, with that git first on PATH"
)
_OLDEST_GIT = (2, 38)  # for `merge-tree --write-tree`


class GitError(FleetError):
    def __init__(self, command: str, stderr: bytes) -> None:
        super().__init__(f"git {command} failed: {visible(stderr[-2000:].decode(errors='replace').strip())}")


class GitOutput(NamedTuple):
    code: int
    data: bytes

    @property
    def text(self) -> str:
        return os.fsdecode(self.data).removesuffix("\n")

    @property
    def fields(self) -> list[str]:
        return split(self.data)


def split(data: bytes) -> list[str]:
    """Split what git printed under `-z` into fields."""
    return os.fsdecode(data).split("\0")[:-1]


def join(fields: Iterable[str]) -> bytes:
    """Join fields into the input that git reads under `-z`."""
    return b"".join(os.fsencode(field) + b"\0" for field in fields)


class Git:
    """Runs git with no hooks, file monitor or signing, and none of the caller's GIT_* variables."""

    def __init__(
        self, cwd: Path, env: Mapping[str, str] = {}, settings: Mapping[str, str] = {}, *, may_prompt: bool = False
    ) -> None:
        """With `may_prompt` git keeps the terminal, where a signing program can ask for a passphrase."""
        self._cwd, self._may_prompt = cwd, may_prompt
        self._env = {**_ENVIRONMENT, **env}
        for n, (key, value) in enumerate({**_SETTINGS, **settings}.items()):
            self._env |= {f"GIT_CONFIG_KEY_{n}": key, f"GIT_CONFIG_VALUE_{n}": value}
            self._env["GIT_CONFIG_COUNT"] = str(n + 1)

    def __call__(
        self, *args: str, stdin: bytes | BinaryIO | int = b"", env: Mapping[str, str] = {}, ok: Collection[int] = (0,)
    ) -> GitOutput:
        """Run `git *args`. Raises GitError unless the exit code is in `ok`."""
        with self._start(args, stdin, env) as process:
            data, stderr = process.communicate(stdin if isinstance(stdin, bytes) else None)
        if process.returncode not in ok:
            raise GitError(args[0], stderr)
        return GitOutput(process.returncode, data)

    @contextlib.contextmanager
    def stream(self, *args: str) -> Iterator[IO[bytes]]:
        """Yield git's stdout as a stream. Git is killed if the caller leaves some of it unread."""
        with self._start(args, b"", {}) as process:
            try:
                yield process.stdout
                if not process.stdout.read(1):
                    stderr = process.stderr.read()
                    if process.wait():
                        raise GitError(args[0], stderr)
            finally:
                process.kill()

    @contextlib.contextmanager
    def _start(self, args: tuple[str, ...], stdin: bytes | BinaryIO | int, env: Mapping[str, str]) -> Iterator[Any]:
        env = {**self._env, **env}
        # GitPython can add variables but not drop them.
        unset = [f"-u{name}" for name in os.environ if name.startswith("GIT_") and name not in env]
        if not self._cwd.is_dir():
            raise FleetError(f"{self._cwd} is gone, so git cannot run there. Put the folder back.")
        try:
            from git import cmd, exc  # slow, and a fleet that needs no git should not need it installed
        except ImportError as error:
            raise FleetError("git was not found on PATH. Install git 2.38 or later.") from error
        try:
            running: Any = cmd.Git(self._cwd).execute(
                [*(["env", *unset] if unset else []), "git", *args],
                istream=PIPE if isinstance(stdin, bytes) else stdin,
                as_process=True,
                env=env,
                start_new_session=not self._may_prompt,  # Ctrl-C must not cut git off while it holds a lock
            )
        except (exc.GitCommandNotFound, OSError) as error:
            raise GitError(args[0], str(error).encode(errors="replace")) from error
        with running.proc as process:
            yield process


def require_recent(git: Git) -> None:
    """Refuse a git that is too old for worktrees' merges."""
    version = git("version").text
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_GIT:
        raise FleetError(f"Fleet needs git 2.38 or later, and found {version}. Get one: {NEWER_GIT}.")
