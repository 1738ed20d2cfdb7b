import json

import pytest

from fleet.spec.diagnostics import PlanError
from fleet.spec.load import load


class Folder:
    """A fleet folder to write plans into."""

    def __init__(self, root):
        self.root = root
        root.mkdir(parents=True)

    def write(self, *names, text="x"):
        for name in names:
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def load(self, plan, **options):
        data = plan if isinstance(plan, bytes) else json.dumps(plan).encode()
        (self.root / "fleet.json").write_bytes(data)
        return load(self.root, **{"cwd": self.root} | options)

    def error(self, plan, **options):
        with pytest.raises(PlanError) as raised:
            self.load(plan, **options)
        assert all(problem.fix for problem in raised.value.problems)
        return raised.value

    def refused(self, plan, **options):
        """Each problem's message and fix, by place."""
        problems = self.error(plan, **options).problems
        return {problem.place: f"{problem.message}; {problem.fix}" for problem in problems}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return Folder(tmp_path.resolve() / "project")


@pytest.fixture
def repo(folder):
    """A fleet folder at the top of a repository. Loading looks no further than the name `.git`."""
    (folder.root / ".git").mkdir()
    return folder
