import os
import tempfile

import pytest

from fleet.base.layout import Layout
from fleet.repo.checkouts import Checkout, Checkouts
from fleet.repo.refs import Refs
from fleet.repo.repository import Repository
from fleet.sandbox import backend
from fleet.sandbox.rights import Program, Rights
from tests.support.git import make_repository

FILES = {"a.txt": "one\ntwo\nthree\n", "src/b.txt": "b\n", ".gitignore": ".env\nbuild/\n"}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No git config of the person who runs the tests."""
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return tmp_path / "home"


@pytest.fixture
def top(tmp_path):
    return make_repository(tmp_path / "my repo é", FILES)


@pytest.fixture
def repository(top):
    return Repository(top)


@pytest.fixture
def tripwire(tmp_path):
    """A program that must not run on the host. `.with_name("tripped")` exists once it has."""
    program = tmp_path / "tripwire"
    program.write_text(f"#!/bin/sh\ntouch {tmp_path}/tripped\n")
    program.chmod(0o755)
    return program


class Bench:
    """One fleet's checkouts, and shell scripts as its workers."""

    def __init__(self, repository, root, sandbox, copy):
        self.repository = repository
        self.layout = Layout(root)
        self.sandbox = backend(sandbox)
        self.refs = Refs(repository, "f", root)
        self.checkouts = Checkouts(repository, self.layout, self.sandbox, os.environ, copy, self.refs)
        self.base = repository.resolve("HEAD")

    def worktree(self, name="w", commit=None):
        branch, commit = f"fleet/f/workers/{name}", commit or self.base
        self.refs.advance(branch, commit)
        return Checkout(self.layout.worktrees / name, self.layout.job(name), commit, True, True, branch)

    def throwaway(self, name="t", **changes):
        scratch = self.layout.job(name)
        return Checkout(scratch / "checkout", scratch, self.base, True)._replace(**changes)

    def run(self, checkout, script):
        """Prepare the checkout and run the script there. It must succeed; returns what it printed."""
        prepared = self.checkouts.prepare(checkout)
        home, tmp = checkout.scratch / "home", checkout.scratch / "tmp"
        home.mkdir(exist_ok=True)
        tmp.mkdir(exist_ok=True)
        rights = Rights(
            prepared.cwd, str(home), str(tmp), prepared.mounts, prepared.hidden, home_lower=prepared.home_lower
        )
        with open(os.devnull) as stdin, tempfile.TemporaryFile() as out:
            program = Program(["sh", "-ec", script], {}, stdin.fileno(), out.fileno(), out.fileno())
            code = self.sandbox.start(program, rights, os.environ).wait()
            out.seek(0)
            printed = os.fsdecode(out.read()).rstrip("\n")
        assert code == 0, printed
        return printed

    def changed(self, tree, since=None):
        return {change.path: change.status for change in self.repository.changes(since or self.base, tree)}

    def work(self, script, **changes):
        """What a script changed, by the snapshot of its throwaway checkout."""
        checkout = self.throwaway(**changes)
        self.run(checkout, script)
        return self.changed(self.checkouts.snapshot(checkout), checkout.commit)


@pytest.fixture
def make_bench(top):
    def make(sandbox="bwrap", copy=None, root=None, repository=None):
        repository = repository or Repository(top)
        return Bench(repository, root or repository.top / "fleets" / "f", sandbox, copy)

    return make


@pytest.fixture
def bench(make_bench):
    return make_bench()
