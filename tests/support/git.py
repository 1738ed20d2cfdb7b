"""Real repositories for tests, driven as a user would drive them."""

import os
import subprocess
from pathlib import Path


def git(folder, *args, check=True):
    """Run git with an identity, and with no config of this machine. Returns what it printed."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    argv = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *map(str, args)]
    done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, stdin=subprocess.DEVNULL)
    assert not (check and done.returncode), os.fsdecode(done.stderr)
    return os.fsdecode(done.stdout).rstrip("\n")


def write(folder, files):
    """`files` maps paths to text or bytes, or to None for a file to delete."""
    for name, content in files.items():
        path = Path(folder, name)
        if content is None:
            path.unlink()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(os.fsencode(content))


def commit(folder, files, message="Change"):
    """Write the files and commit them, ignored or not. Returns the commit."""
    write(folder, files)
    git(folder, "--literal-pathspecs", "add", "--force", "--", *files)
    git(folder, "commit", "--quiet", "--allow-empty", "-m", message)
    return git(folder, "rev-parse", "HEAD")


def make_repository(folder, files=None):
    """A repository on the branch main, with one commit and no identity in its config."""
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "--quiet", "--template=", "--initial-branch=main")
    commit(folder, files or {"README.md": "hello\n"}, "Start")
    return folder


def users_state(folder):
    """All that fleet must leave alone: HEAD, the branches that are not fleet's, the index and the config."""
    git_dir = Path(folder, ".git")
    branches = git(folder, "for-each-ref", "refs/heads", "refs/tags", "refs/stash").splitlines()
    files = [(git_dir / name).read_bytes() for name in ("HEAD", "index", "config")]
    return [line for line in branches if "refs/heads/fleet/" not in line], files


def files_of(folder, rev):
    """Each file of a commit, with its text less the last line break."""
    names = git(folder, "ls-tree", "-r", "-z", "--name-only", rev).split("\0")[:-1]
    return {name: git(folder, "show", f"{rev}:{name}") for name in names}


def refs(folder, prefix):
    """The names of the refs below `prefix`."""
    return git(folder, "for-each-ref", "--format=%(refname)", prefix).splitlines()
