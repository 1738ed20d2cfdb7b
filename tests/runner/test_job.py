import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from fleet.agents.provider import Request, Resume
from fleet.runner.job import End, Job, JobFolder
from fleet.sandbox.rights import Mount, Network, Rights


def test_a_job_reads_back_as_it_was_written(tmp_path):
    rights = Rights("/w", "/h", "/t", (Mount("/a", "/b", True),), ("/c",), Network(True, ("x.test",), (5432,)))
    job = Job(Request("claude", ("read",), resume=Resume("s", 0.5)), rights, "bwrap", {"A": "\udcff"}, ("B",), 1, None)
    JobFolder(tmp_path).write_job(job)
    assert JobFolder(tmp_path).job() == job


def test_only_one_of_many_runners_gets_a_job_ever(tmp_path):
    folder = JobFolder(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        [lock] = [lock for lock in pool.map(lambda _: folder.claim(), range(32)) if lock is not None]
    assert folder.alive
    os.close(lock)
    assert not folder.alive
    assert folder.claim() is None


def test_a_withdrawn_job_never_starts(tmp_path):
    folder = JobFolder(tmp_path)
    folder.withdraw()
    assert folder.claim() is None
    assert folder.wait().cause == "unstarted"


def test_the_cost_of_a_job_whose_runner_died_still_stands(tmp_path):
    folder = JobFolder(tmp_path)
    lock = folder.claim()
    folder.write_live(End("lost", cost=0.3))
    os.close(lock)
    assert (folder.wait().cause, folder.wait().cost) == ("lost", 0.3)


def test_the_runner_and_status_load_no_heavy_library():
    heavy = {"git", "libtmux", "pydantic", "rich", "jsonschema", "asyncio"}
    for modules in ("fleet.runner.main", "fleet.cli.main, fleet.views.status"):
        loaded = subprocess.check_output(
            [sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"], text=True
        )
        assert not heavy & set(loaded.split())
