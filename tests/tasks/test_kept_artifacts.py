"""`keep_artifacts`."""

import shutil
from pathlib import Path

import pytest

from fleet.lifecycle import reset
from tests.support.git import files_of, git, write
from tests.tasks.searches import RESULT, outcomes, plan_search


def saving(fake, *attempts, whose="best", problem=(), files=None):
    """Each eval, or its run_command, writes its score into the file `model`. A score of 0 is no metric."""

    def measure(job):
        model = Path(job.env["FLEET_ARTIFACTS"], "model")
        if job.command == "train" or "run_command" not in problem:
            model.write_text((job.cwd / "score").read_text())
        if job.title == "holdout":
            model.with_name("answers").touch()
        return model.read_text().replace("0", "broken")

    problem = {"keep_artifacts": whose, **dict(problem)}
    return plan_search(fake, *attempts, problem=problem, evaluate=measure, files=files)


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".gitignore")
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def saved(fake):
    return files_in(fake.layout.kept_artifacts)


@pytest.mark.parametrize(
    ("whose", "problem", "expected"),
    [
        ("best", {}, {"4/model": "3"}),
        ("keeps", {"run_command": "train"}, {"0/model": "1", "1/model": "2", "4/model": "3"}),
    ],
)
def test_only_the_keeps_files_are_saved_and_never_the_holdouts(fake, whose, problem, expected):
    saving(fake, 2, 1, 0, 3, whose=whose, problem={"holdout_command": "secret", **problem}).run()
    assert outcomes(fake) == ["baseline", "keep", "discard", "crash", "keep"] and fake.started("holdout")
    assert (saved(fake), files_in(fake.layout.artifacts)) == (expected, {})
    assert "artifacts" not in git(fake.root, "status", "--porcelain") and len(files_of(fake.root, RESULT)) == 2


def test_repeated_evals_hold_the_disk_for_one_run_besides_their_own(fake):
    saving(fake, 2, problem={"eval_repeats": "auto"})
    act, held = fake.host.act, []
    fake.host.act = lambda job: held.append(len(files_in(fake.layout.artifacts))) or act(job)
    fake.run()
    assert len(held) > 10 and max(held) == 1 and saved(fake) == {"1/model": "2"}


def test_a_crash_around_a_keep_loses_no_artifact_and_leaves_none_behind(make_fake):
    calm, entries = saving(make_fake("calm/crew"), 2), []
    calm.kill_when(entries.append)
    calm.run()
    noted = next(n for n, entry in enumerate(entries) if getattr(entry, "key", "") == "attempt-1/_artifacts")
    for crash_at in range(noted, noted + 5):
        fake = saving(make_fake(f"{crash_at}/crew"), 2)
        assert fake.run(crash_at) is None and fake.run()
        assert (saved(fake), files_in(fake.layout.artifacts)) == ({"1/model": "2"}, {})
        assert len(fake.started("eval")) == 2 and not fake.state.notices


def test_after_a_rewind_best_says_what_is_gone_and_goes_on_from_git_alone(fake):
    saving(fake, 2, 3).run()
    fake.rewind(1)
    shutil.rmtree(fake.layout.private)
    saving(fake, 2, 3, 1).run()
    assert saved(fake) == {} and any("of attempt 1 are gone" in each for each in fake.state.notices)


@pytest.mark.parametrize("hard", [False, True])
def test_the_users_files_outlast_pruning_and_a_reset(fake, monkeypatch, hard):
    monkeypatch.setattr(reset.TmuxHost, "close", lambda _: None)
    theirs = {"1/model": "mine", "notes": "mine"}
    saving(fake, 2, files={f"artifacts/{name}": text for name, text in theirs.items()}).run()
    assert saved(fake) == theirs | {"1-2/model": "2"} and "are in artifacts/1-2" in fake.state.notices[0]
    write(fake.layout.kept_artifacts, {"1-2/plot": "mine"})
    theirs |= {"1-2/model": "2", "1-2/plot": "mine"}
    saving(fake, 2, 3).run()
    saving(fake, 2, 3, 4, whose="keeps").run()
    write(fake.layout.kept_artifacts, {"2/model": "edited"})
    assert str(fake.layout.kept_artifacts / "3") in reset.affected(fake.layout, fake.state)

    reset.reset(fake.layout, fake.state, hard=hard)
    (archive,) = fake.layout.archive.iterdir()
    assert saved(fake) == theirs and not git(fake.root, "diff", "--stat")
    assert files_in(archive / "artifacts") == {"2/model": "edited", **({} if hard else {"3/model": "4"})}


def test_an_eval_that_writes_nothing_is_pointed_out_and_makes_no_folder(fake):
    plan_search(fake, 2, problem={"keep_artifacts": "keeps"}).run()
    assert "wrote nothing to $FLEET_ARTIFACTS" in fake.state.notices[0] and not fake.layout.kept_artifacts.exists()
