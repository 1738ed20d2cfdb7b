"""Installed as a user would install it, away from the checkout, fleet runs and has all of its files."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.fleets import TOP
from tests.support.git import git

UV = shutil.which("uv", path=TOP / ".tools/uv/bin") or "uv"


def run(*argv, cwd):
    done = subprocess.run(list(map(str, argv)), cwd=cwd, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository with the checkout's files as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("source")
    for name in git(TOP, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"):
        if (TOP / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(TOP / name, folder / name)
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "-m", "Snapshot")
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    """Built by way of the source archive, so that this is whole too."""
    folder = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--python", sys.executable, "--out-dir", folder, source, cwd=folder)
    return next(folder.glob("*.whl"))


def install_and_run_hello(fleet, folder, *requirement):
    run(UV, "venv", "--python", sys.executable, "venv", cwd=folder)
    run(UV, "pip", "install", "--python", "venv", *requirement, cwd=folder)
    fleet.program = [str(folder / "venv/bin/fleet")]
    fleet.env["PATH"] = ":".join(entry for entry in fleet.env["PATH"].split(":") if TOP not in Path(entry).parents)
    shutil.copy(TOP / "examples/hello/fleet.json", fleet.root)
    fleet("run")
    assert set(fleet.statuses().values()) == {"DONE"}
    greetings = (fleet.root / "workers/gather/output/greetings.txt").read_text()
    assert greetings.split() == ["Hello,", "fleet!", "Hello,", "world!"]


@pytest.mark.online
def test_it_runs_from_a_wheel(fleet, wheel, tmp_path):
    install_and_run_hello(fleet, tmp_path, wheel, "--constraint", TOP / "requirements.txt")
    fleet("skills", "install", root=False)
    assert (fleet.home / ".claude/skills/doc/SKILL.md").read_text() == (TOP / "skills/doc/SKILL.md").read_text()


@pytest.mark.online
def test_it_runs_from_a_git_url(fleet, source, tmp_path):
    install_and_run_hello(fleet, tmp_path, f"git+{source.as_uri()}", "--constraint", TOP / "requirements.txt")


@pytest.mark.online
def test_the_wheel_holds_every_file_of_the_package(source, wheel):
    wanted = git(source, "ls-files", "fleet").splitlines()
    wanted += [f"fleet/skills/bundled/{name}" for name in git(source / "skills", "ls-files").splitlines()]
    assert {"fleet/agents/pi/extension.js", "fleet/skills/bundled/doc/SKILL.md"} <= set(wanted)
    assert set(wanted) <= set(zipfile.ZipFile(wheel).namelist())


def test_the_lock_file_pins_every_dependency_and_names_no_host():
    lock = (TOP / "requirements.txt").read_text()
    assert "://" not in lock
    pins = [Requirement(line) for line in lock.splitlines() if not line.startswith("#")]
    file = tomllib.loads((TOP / "pyproject.toml").read_text())
    project = file["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values(), file["dependency-groups"]["dev"]]
    for wanted in (Requirement(line) for group in groups for line in group):
        versions = [next(iter(pin.specifier)).version for pin in pins if pin.name == canonicalize_name(wanted.name)]
        assert versions and all(version in wanted.specifier for version in versions), f"{wanted}: run scripts/lock"
