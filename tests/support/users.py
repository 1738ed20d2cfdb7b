"""Runs a command as root or as an ordinary user, whichever of the two runs the tests.

    subprocess.run(as_user("ordinary", ["fleet", "run"], tmp_path), env={..., "HOME": str(tmp_path / "home")})

The command keeps the process id that the caller started, so signals reach it.
"""

import ctypes
import os
import signal
import sys
from pathlib import Path

USERS = ("root", "ordinary")
NOBODY = 65534
CHECKOUT = Path(__file__).resolve().parents[2]
_MS_BIND_RECURSIVELY = 0x1000 | 0x4000


def as_user(user, argv, *folders):
    """The command line that runs `argv` as `user`, to whom the scratch `folders` are given now."""
    assert user in USERS
    argv = list(map(str, argv))
    if (user == "root") == (os.getuid() == 0):
        return argv
    if user == "root":
        return ["unshare", "--user", "--map-root-user", *argv]
    for folder in folders:
        for path in (folder, *Path(folder).rglob("*")):
            os.chown(path, NOBODY, NOBODY, follow_symlinks=False)
    needed = [os.path.realpath(path) for path in (CHECKOUT, sys.prefix, sys.base_prefix, *folders)]
    return ["unshare", "--mount", sys.executable, "-I", "-S", __file__, *needed, "--", *argv]


def _mount(source, target, kind=None, flags=0, options=None):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), options):
        raise OSError(ctypes.get_errno(), f"cannot mount {target}")


def _open_the_way(paths):
    """Cover each closed folder above these with an open one that holds only them, in this namespace alone."""
    closed = {}
    for path in map(Path, sorted(set(paths))):
        if shut := [parent for parent in path.parents if not parent.stat().st_mode & 0o001]:
            closed.setdefault(shut[-1], []).append((path, os.open(path, os.O_PATH)))
    mask = os.umask(0o022)
    for folder, below in closed.items():
        _mount("tmpfs", folder, b"tmpfs", options=b"mode=755")
        for path, descriptor in below:
            path.mkdir(parents=True, exist_ok=True)
            _mount(f"/proc/self/fd/{descriptor}", path, flags=_MS_BIND_RECURSIVELY)
    os.umask(mask)


if __name__ == "__main__":
    split = sys.argv.index("--")
    _open_the_way(sys.argv[1:split])
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    ids = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    os.execvp("setpriv", ["setpriv", *ids, "--", *sys.argv[split + 1 :]])
