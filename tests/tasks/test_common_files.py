"""`common_files` in every merge. The lock file lists the files named `*.dep`, as its command would write it."""

import subprocess

from tests.support.fake_host import FAILS
from tests.support.git import files_of

RESULT = "fleet/crew/result"
RULES = {"notes": "union", "lock": {"command": "ls *.dep > lock; echo stray > stray"}}


def editor(id, **keys):
    return {"id": id, "task": f"Add {id}.", "target_files": [f"{id}.dep"], **keys}


def works(job):
    """Each worker adds a dependency and a note. The gate wants the lock file to be right, and nothing broken."""
    names = "".join(f"{name}\n" for name in sorted(path.name for path in job.cwd.glob("*.dep")))
    if job.title == "regenerate":
        if "unlockable" in names:
            return FAILS
        subprocess.run(job.command, shell=True, cwd=job.cwd, check=True)
    elif job.title == "gate":
        return FAILS if "broken" in names or (names and (job.cwd / "lock").read_text() != names) else None
    else:
        (job.cwd / f"{job.title}.dep").touch()
        subprocess.run(f"ls *.dep > lock; echo {job.title} >> notes", shell=True, cwd=job.cwd, check=True)
    return None


def plan(fake, repo, *workers, rules=RULES, act=works, **keys):
    return fake.plan(act, *workers, repo=str(repo), config={"gate": "test", "common_files": rules}, **keys)


def landed(repo, path):
    return files_of(repo, RESULT)[path].split()


def test_a_combination_is_regenerated_once_and_keeps_only_that_file(fake, repo):
    assert plan(fake, repo, *map(editor, "abc")).run().status == "completed"
    assert landed(repo, "lock") == ["a.dep", "b.dep", "c.dep"] and "stray" not in files_of(repo, RESULT)
    assert landed(repo, "notes")[-3:] == ["a", "b", "c"]
    assert len(fake.started("regenerate")) == len(fake.started("gate")) == 1
