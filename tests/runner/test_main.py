import json
import os
import signal
import subprocess
import sys

import pytest

from fleet.agents.provider import Request
from fleet.runner import log
from fleet.runner.cleanup import clean_up
from fleet.runner.job import NEEDS_COPIES, Job, JobFolder
from fleet.sandbox.rights import Rights

LAUNCHER = {"PATH": os.defpath, "TOKEN": "a-secret-value", "ANTHROPIC_API_KEY": "dummy-key"}


def run(tmp_path, command, first="", model_api=None, **rights):
    """A runner in which the Python code `first` has run."""
    folder, ticket = JobFolder(tmp_path), tmp_path / "ticket"
    request = Request("command", command=("sh", "-c", command), model_api=model_api, gateway=True)
    folder.write_job(
        Job(request, Rights("/tmp", str(folder.home), str(folder.tmp), **rights), "bwrap", {}, (), None, None)
    )
    folder.prompt.touch()
    ticket.write_text(json.dumps({"folder": str(tmp_path), "environ": LAUNCHER}))
    code = f"import os, pathlib, fleet.runner.main as runner\n{first}\nrunner.main(pathlib.Path({str(ticket)!r}))"
    subprocess.run([sys.executable, "-c", code], stdout=subprocess.DEVNULL)
    return folder


def test_a_runner_that_dies_after_its_program_has_ended_leaves_the_outcome(tmp_path):
    folder = run(tmp_path, "echo 42", "runner.make_safe = lambda *_: os.kill(os.getpid(), 9)")
    assert folder.wait().cause == "lost"
    clean_up(folder, LAUNCHER)
    assert (folder.wait().cause, folder.final_message()) == ("ok", "42\n")


def test_a_bug_in_the_runner_leaves_its_traceback_but_no_secret(tmp_path):
    folder = run(
        tmp_path, "true", "def prepare(job, folder, env): raise KeyError(env['TOKEN'])\nrunner.prepare = prepare"
    )
    clean_up(folder, LAUNCHER)
    assert folder.wait().cause == "failed" and "a bug in fleet (KeyError)" in folder.wait().reason
    printed = log.printed(folder.log, 10_000)
    assert "in prepare" in printed and "KeyError: '[redacted]'" in printed


def test_a_stop_that_comes_before_the_program_starts_is_not_lost(tmp_path):
    early = f"title = runner._title; runner._title = lambda job: os.kill(os.getpid(), {signal.SIGQUIT:d}) or title(job)"
    assert run(tmp_path, "sleep 1000", early).wait().cause == "killed"


@pytest.mark.parametrize(
    ("then", "keys", "reason"),
    [
        ("exit 1", {}, NEEDS_COPIES),
        ("exit 1", {"model_api": "anthropic"}, "exit 1"),
        ("while :; do :; done", {"cpu_seconds": 0.1}, "cpu_seconds"),
    ],
    ids=["a script", "one that pays for a model", "one that passed a limit"],
)
def test_a_refused_rename_earns_a_rerun_only_if_that_spends_no_cap_or_limit_twice(tmp_path, then, keys, reason):
    (lower := tmp_path / "shared/home").mkdir(parents=True)
    end = run(tmp_path, f"echo Invalid cross-device link; {then}", home_lower=str(lower), **keys).wait()
    assert reason in end.reason and end.cause == ("failed" if keys else "lost")
