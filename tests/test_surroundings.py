"""The suite, and fleet under it, do not depend on how they are started or on where the checkout is."""

import re
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support.fleets import PATIENCE, TOP, scripted


def run(*argv, cwd, code=0):
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(list(map(str, argv)), cwd=cwd, **options)
    assert done.returncode == code, done.stdout
    return done.stdout


def test_the_tests_of_signals_pass_under_nohup_in_the_background(tmp_path):
    tests = [
        "tests/sandbox/test_processes.py::test_interrupt_lets_the_program_have_its_last_word",
        "tests/e2e/test_control.py::test_workers_outlive_the_terminal_and_the_supervisor",
    ]
    options = ["-qx", f"--timeout={PATIENCE}", f"--basetemp={tmp_path / 'inner'}", "-p", "no:cacheprovider"]
    argv = ["sh", "-c", 'nohup "$@" & wait $!', "sh", sys.executable, "-m", "pytest", *options, *tests]
    assert " passed" in run(*argv, cwd=TOP)


def test_under_nohup_in_the_background_fleets_jobs_can_still_be_interrupted(fleet):
    fleet.program = ["sh", "-c", 'nohup "$@" & wait $!', "sh", *fleet.program]
    fleet.plan(scripted("a", "grep SigIgn /proc/self/status")).run()
    ignored = int(fleet.result("a").split()[1], 16)
    assert [number for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT) if ignored >> (number - 1) & 1] == []


def plain_names_in_tmp(text):
    return re.findall(r"(?:> ?|touch )(/tmp/[a-z]+)(?![\w/.-])", text)


def test_no_job_writes_a_name_in_tmp_that_the_way_to_the_checkout_may_have():
    sources = [path for path in (TOP / "tests").rglob("*.py") if not path.samefile(__file__)]
    assert {path.name: names for path in sources if (names := plain_names_in_tmp(path.read_text()))} == {}
    assert plain_names_in_tmp("echo 2 > /tmp/new; echo 2 > $(mktemp)") == ["/tmp/new"]


def make_checkout(folder):
    """Make a project that has this one's scripts, and set it up. Its command `where` prints the code that it runs."""
    shutil.copytree(TOP / "scripts", folder / "scripts")
    (folder / ".tools").symlink_to(TOP / ".tools")
    (folder / "where.py").write_text("def main():\n    print(__file__)\n")
    (folder / "requirements.txt").write_text("pygments\n")
    (folder / "pyproject.toml").write_text(
        '[project]\nname = "where"\nversion = "1"\nscripts = {where = "where:main"}\n'
        '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
        '[tool.hatch.build]\ninclude = ["where.py"]\n'
    )
    set_up(folder)
    return folder


def set_up(checkout):
    """Do for Python what scripts/test does first."""
    return run("sh", "-euc", "top=$PWD; . scripts/setup.sh; need_python requirement", cwd=checkout)


@pytest.mark.online
@pytest.mark.parametrize("relocate", [["mv"], ["cp", "-a"]], ids=["moved", "copied"])
def test_a_checkout_in_a_new_place_is_set_up_to_run_its_own_code(tmp_path, relocate):
    run(*relocate, make_checkout(tmp_path / "old"), new := tmp_path / "new", cwd=tmp_path)
    assert "Run scripts/test" in run("scripts/offline", "where", cwd=new, code=2)
    set_up(new)
    assert run("scripts/offline", "where", cwd=new) == f"{new}/where.py\n"
    assert f"{new}/.venv/" in (new / ".venv/bin/pygmentize").read_text()


@pytest.mark.online
def test_a_checkout_that_is_reached_through_a_link_is_not_set_up_again(tmp_path):
    (tmp_path / "link").symlink_to(checkout := make_checkout(tmp_path / "checkout"))
    script = 'cd "$1"; top=$PWD; . scripts/setup.sh; need_python requirement; scripts/offline where'
    assert run("sh", "-euc", script, "sh", tmp_path / "link", cwd=tmp_path) == f"{checkout}/where.py\n"
