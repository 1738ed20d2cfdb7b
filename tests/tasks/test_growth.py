"""What a fleet does for each editing worker must not grow with the number of workers."""

from collections import Counter

from fleet.repo import repository, worktrees
from fleet.repo.git import Git
from tests.support.fake_host import FakeFleet
from tests.support.git import make_repository
from tests.tasks.test_land import adds_its_file, editor


def counts(folder, monkeypatch, size):
    """Run so many workers, of which the last breaks the gate. Count git's commands, looks at worktrees, and gates."""
    counted, call = Counter(), Git.__call__

    def counting(name, function):
        return lambda *args: counted.update([name]) or function(*args)

    fake, top = FakeFleet(folder / "crew", monkeypatch), make_repository(folder / "repo")
    workers = [*(editor(f"w{n}") for n in range(size - 1)), editor("broken")]
    with monkeypatch.context() as patch:
        patch.setattr(Git, "__call__", lambda git, *args, **keys: counted.update(args[:1]) or call(git, *args, **keys))
        patch.setattr(worktrees, "in_progress", counting("looks", worktrees.in_progress))
        for module in (worktrees, repository):
            patch.setattr(module, "worktree_of", counting("looks", module.worktree_of))
        fake.plan(adds_its_file, *workers, repo=str(top), config={"gate": "test"}).run()
    assert [name for name, why in fake.state.left_out.items() if why] == ["broken"]
    return counted + Counter(gates=len(fake.started("gate")))


def test_four_times_the_workers_take_four_times_the_work_and_two_more_halvings(fake, tmp_path, monkeypatch):
    few, many = (counts(tmp_path / str(size), monkeypatch, size) for size in (4, 16))
    assert many["gates"] <= few["gates"] + 2 * 2
    assert many["merge-tree"] == 15
    assert many["looks"] <= 4 * few["looks"] and many.total() <= 4 * few.total()
    # These read every worktree, every ref in a folder, or every merge so far.
    assert (many["worktree"], many["for-each-ref"]) == (0, few["for-each-ref"])
    assert many["merge-base"] <= few["merge-base"] + 2 * 2
