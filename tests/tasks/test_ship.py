"""`fleet ship`, on the fake host."""

import itertools
import subprocess

import pytest

from fleet.base.errors import FleetError
from fleet.cli import shipping
from fleet.lifecycle import launch
from fleet.views.ship import describe
from fleet.views.summary import advice
from tests.support.fake_host import FAILS, Ends
from tests.support.git import commit, files_of, git, refs, write

SHIP = "fleet/crew/ship"
GATED = {"gate": "test", "retries": 0}


@pytest.fixture
def ship(fake, monkeypatch):
    """`fleet ship`. Its supervisor is the fake's, which dies at the journal entry `crash_at`."""

    def run(crash_at=None, yes=True, **options):
        agreed = []

        def follow(layout, journal, *_, **__):
            with monkeypatch.context() as patch:
                patch.setattr(launch, "start", start)
                fake._launch(lambda _: agreed.pop(), crash_at)
            journal.catch_up()
            return 0

        with monkeypatch.context() as patch:
            start = launch.start
            patch.setattr("fleet.cli.starting.preflight", lambda *_: [])
            for place in ("fleet.cli.shipping.start", "fleet.lifecycle.launch.start"):
                patch.setattr(place, lambda each: agreed.append(each) or [])
            for place in ("fleet.cli.shipping.follow", "fleet.cli.following.follow"):
                patch.setattr(place, follow)
            return shipping.build_ship_branch(fake.layout, shipping.ShipOptions(yes=yes, **options))

    return run


def editor(id, **keys):
    return {"id": id, "task": f"Add {id}", "target_files": [id], **keys}


def act(job, says="done"):
    """Each worker adds its file. Every test fails if `a` meets `poison`, and the resolver mends that or `a`."""
    if job.command:
        return FAILS if (job.cwd / "a").exists() and (job.cwd / "poison").exists() else None
    if job.title == "resolve":
        write(job.cwd, {"poison": None} if (job.cwd / "poison").exists() else {"a": "both"})
        return Ends("Mended it.", cost=0.25)
    write(job.cwd, {job.title: job.title})
    return says


def finished(fake, repo, *workers, does=act, config=GATED, **keys):
    fake.plan(does, *(workers or [editor("a")]), repo=str(repo), config=config, **keys).run()
    return fake


def subjects(repo):
    return git(repo, "log", "--reverse", "--format=%s", f"main..{SHIP}").splitlines()


def said(fake):
    return "\n".join(advice(fake.status, fake.state))


def test_each_workers_change_becomes_a_commit_on_the_branch_as_it_is_now(fake, repo, ship):
    finished(fake, repo, editor("a"), editor("b"))
    main = commit(repo, {"new": "new"})
    shipment = ship()
    assert sorted(subjects(repo)) == ["Add a", "Add b"] and git(repo, "rev-parse", f"{SHIP}~2") == main
    assert set(files_of(repo, SHIP)) == {"notes", "new", "a", "b"} and len(fake.started("a")) == 1
    assert (shipment.tests, shipment.exit_code, shipment.onto_name) == (("the gate",), 0, "main")
    assert said(fake).endswith(f"merge --ff-only {SHIP}")


def test_shipping_again_gives_the_same_commits_and_runs_nothing(fake, repo, ship):
    finished(fake, repo, editor("a", check="own"))
    commit(repo, {"new": "new"})
    first, jobs = ship(), len(fake.host.jobs)
    assert ship() == first and len(fake.host.jobs) == jobs


@pytest.mark.parametrize("files, why", [({"poison": ""}, "the gate failed"), ({"a": "mine"}, "conflicts with main")])
def test_a_failed_ship_takes_the_old_branch_away_and_leaves_the_runs_outcome(fake, repo, ship, files, why):
    before = finished(fake, repo).status
    old = ship().commit
    commit(repo, files)
    shipment = ship()
    assert why in shipment.failure and shipment.exit_code == 1 and not refs(repo, f"refs/heads/{SHIP}")
    assert git(repo, "for-each-ref", "--contains", old, "refs/fleet-archive")
    assert fake.status == before and why in said(fake) and "--ff-only" not in said(fake)


@pytest.mark.parametrize("files", [{"poison": ""}, {"a": "mine"}])
def test_the_resolver_is_paid_once_even_if_the_branch_moves_on(fake, repo, ship, files):
    finished(fake, repo)
    commit(repo, files)
    assert ship(resolve=True).commit and "poison" not in files_of(repo, SHIP)
    commit(repo, {"later": "later"})
    assert ship().commit and "later" in files_of(repo, SHIP) and len(fake.started("resolve")) == 1
    assert files_of(repo, SHIP)["a"] == ("both" if "a" in files else "a")
    assert (fake.status.total_cost, fake.status.summary.total) == (0.25, 1)


def test_a_resolver_that_fails_ships_nothing_and_fails_no_run(fake, repo, ship):
    finished(fake, repo, does=lambda job: None if job.title == "resolve" else act(job))
    commit(repo, {"a": "mine"})
    assert "conflict markers remain" in ship(resolve=True).failure and not refs(repo, f"refs/heads/{SHIP}")
    assert (fake.status.status, fake.status.summary.failed) == ("completed", 0)


def test_a_crash_loses_no_outcome_and_pays_nothing_twice(fake, repo, ship):
    finished(fake, repo)
    for n in itertools.count():
        commit(repo, {"a": f"mine {n}"})  # a new conflict each time
        if ship(resolve=True, crash_at=3 * n).commit:
            break
        assert not refs(repo, f"refs/heads/{SHIP}") and fake.status.status == "completed" and "cut off" in said(fake)
        assert ship(resolve=True).commit and len(fake.started("resolve")) == n + 1
        git(repo, "reset", "--quiet", "--hard", "HEAD^")
    assert n > 2


def test_a_check_catches_a_broken_merge(fake, repo, ship):
    finished(fake, repo, editor("a", check="own"), config={})
    commit(repo, {"new": ""})
    assert ship().tests == ("the check of a",)
    commit(repo, {"poison": ""})
    assert "the check of a failed" in ship().failure


def test_a_check_that_later_work_outdated_is_neither_claimed_nor_held_against_it(fake, repo, ship):
    finished(fake, repo, editor("a", check="own"), editor("poison", depends_on=["a"]), config={})
    commit(repo, {"new": ""})
    shipment = ship()
    text = "\n".join(describe(shipment, fake.layout, fake.state))
    assert shipment.commit and "Nothing has tested it" in text and "The check of a does not count" in text


def test_set_up_runs_again_on_the_users_new_lock_file(fake, repo, ship):
    def installs(job):
        if job.title == "setup":
            return write(job.cwd, {"installed": (job.cwd / "uv.lock").read_text()})
        if job.title == "gate":
            return None if (job.cwd / "installed").read_text() == (job.cwd / "uv.lock").read_text() else FAILS
        return act(job)

    commit(repo, {"uv.lock": "1", ".gitignore": "installed"})
    finished(fake, repo, does=installs, config={**GATED, "setup": "install"})
    main = commit(repo, {"uv.lock": "2"})
    assert ship().commit
    setup = [step for step in fake.state.steps.values() if step.kind == "setup"][-1]
    assert setup.pins.commit == main  # and so with the network, which an agent's commit does not get


def test_after_a_ship_is_merged_only_what_is_new_is_shipped(fake, repo, ship):
    finished(fake, repo)
    commit(repo, {"new": ""})
    git(repo, "merge", "--quiet", "--ff-only", ship().branch)
    commit(repo, {"a": "edited since"})
    assert not ship().commit and "has the result already" in said(fake)
    finished(fake, repo, editor("a"), editor("b"))
    assert ship().commit and subjects(repo) == ["Add b"] and files_of(repo, SHIP)["a"] == "edited since"


def test_merged_work_is_not_undone_when_its_worker_leaves_the_plan(fake, repo, ship):
    finished(fake, repo, editor("a"), editor("b"))
    git(repo, "merge", "--quiet", "--ff-only", ship().branch)
    finished(fake, repo, editor("b"), editor("c"))
    assert ship(squash=True).title == "Add c" and set(files_of(repo, SHIP)) == {"notes", *"abc"}


@pytest.mark.parametrize(
    ("branch", "how", "left"),
    [(SHIP, "--squash", {"a"}), ("fleet/crew/result", "--no-ff", {"a"}), (SHIP, "--ff", set())],
)
def test_what_a_worker_has_taken_back_leaves_the_users_branch_however_it_got_there(fake, repo, ship, branch, how, left):
    def does(job):
        is_told = "Remove it" in job.prompt
        return write(job.cwd, dict.fromkeys({"a", "junk"} - left) if is_told else {"a": "a", "junk": ""})

    finished(fake, repo, editor("a", target_files=["a", "junk"]), does=does, config={})
    assert branch != SHIP or ship().commit
    commit(repo, {"mine": ""})
    git(repo, "merge", "--quiet", "--no-commit", how, branch)
    commit(repo, {})
    commit(repo, {"a": "edited since"} if left else {"more": ""})
    assert not ship().commit
    fake.tell("a", "Remove it")
    assert ship().commit and set(files_of(repo, SHIP)) - {"notes", "mine", "more"} == left
    assert not left or (files_of(repo, SHIP)["a"], subjects(repo)) == ("edited since", ["Remove it"])


def test_a_check_that_an_unrelated_worker_broke_counts(fake, repo, ship):
    finished(fake, repo, editor("a", check="own"), editor("poison"), config={})
    assert "the check of a failed" in ship().failure


@pytest.mark.parametrize("says", ["I could not.", "It is still needed.\nkeep: notes"])
def test_a_conflict_without_markers_must_be_decided(fake, repo, ship, says):
    def does(job):
        return says if job.title == "resolve" else write(job.cwd, {"notes": "changed"})

    finished(fake, repo, editor("a", target_files=["notes"]), does=does, config={})
    commit(repo, {"notes": None})
    assert ship(resolve=True).exit_code == ("keep" not in says)


def test_a_resolution_outlasts_more_work_on_other_files(fake, repo, ship):
    finished(fake, repo)
    commit(repo, {"a": "mine"})
    ship(resolve=True)
    finished(fake, repo, editor("a"), editor("b"))
    assert ship().commit and files_of(repo, SHIP) == {"notes": "start", "a": "both", "b": "b"}


def upgrades(job):
    """A worker adds a package, with a line in the changelog. The lock file lists all packages."""
    packages = sorted(path.name for path in job.cwd.glob("*.pkg"))
    if job.title == "regenerate":
        write(job.cwd, {"lock": " ".join(packages)})
        return subprocess.run(job.command.partition(" && ")[2], shell=True, cwd=job.cwd, check=True) and None
    if job.title == "gate":
        return None if (job.cwd / "lock").read_text() == " ".join(packages) else FAILS
    if job.title == "resolve":
        return write(job.cwd, {"a.pkg": "both"})
    return write(job.cwd, {f"{job.title}.pkg": "new", "lock": f"{job.title}.pkg", "log": f"{job.title}\n"})


@pytest.mark.parametrize("mine", ["m.pkg", "a.pkg"])
def test_a_lock_file_that_both_sides_changed_is_made_again(fake, repo, ship, mine):
    commit(repo, {"lock": "", "log": ""})
    config = {**GATED, "common_files": {"lock": {"command": "relock"}, "log": "union"}}
    finished(fake, repo, editor("a", target_files=["a.pkg"]), does=upgrades, config=config)
    commit(repo, {"m.pkg": "", mine: "mine", "lock": "m.pkg", "log": "m\n"})
    assert ship(resolve=True).tests == ("the gate",) and subjects(repo) == ["Add a"]
    assert (files_of(repo, SHIP)["lock"], files_of(repo, SHIP)["log"]) == ("a.pkg m.pkg", "m\na")
    assert len(fake.started("resolve")) == (mine == "a.pkg")


def test_a_result_that_was_merged_by_squashing_is_nothing_to_ship(fake, repo, ship):
    finished(fake, repo)
    commit(repo, {"a": "a"})
    shipment = ship()
    assert (shipment.commit, shipment.exit_code, refs(repo, f"refs/heads/{SHIP}")) == (None, 0, [])


def test_a_commit_that_the_user_has_dropped_does_not_come_back(fake, repo, ship):
    commit(repo, {"secret": "x"})
    finished(fake, repo)
    git(repo, "reset", "--quiet", "--hard", "HEAD^")
    assert "lacks the base" in ship().notices[0] and set(files_of(repo, SHIP)) == {"notes", "a"}
    assert subjects(repo) == ["Add a"]


def test_a_detached_base_ships_onto_a_checkout_that_holds_it(fake, repo, ship):
    git(repo, "switch", "--quiet", "--detach")
    commit(repo, {"b": ""})
    finished(fake, repo)
    head = commit(repo, {"c": ""})
    assert ship().onto == head
    git(repo, "switch", "--quiet", "main")
    with pytest.raises(FleetError, match="--onto"):
        ship()
    assert ship(onto="main").commit


def test_incomplete_work_is_shipped_but_is_no_success(fake, repo, ship):
    finished(fake, repo, editor("a"), editor("b"), does=lambda job: FAILS if job.title == "b" else act(job))
    shipment = ship()
    assert subjects(repo) == ["Add a"] and "the run failed" in shipment.incomplete and shipment.exit_code == 1
    fake.steer()
    assert len(fake.started("b")) == 1  # the ship gave it no new go


def test_a_worker_that_the_plan_has_gained_makes_the_work_incomplete(fake, repo, ship):
    finished(fake, repo).plan(act, editor("a"), editor("b"), repo=str(repo), config=GATED)
    assert ship().incomplete.endswith("has yet to finish b")


def test_a_dag_in_worktrees_is_merged_first(fake, repo, ship):
    finished(fake, repo, {"id": "a", "type": "write", "task": "Add a"}, type="dag")
    assert ship().exit_code == 0 and subjects(repo) == ["Add a"]


def test_a_fleet_that_ran_in_place_is_refused(fake, ship):
    fake.plan(lambda job: None, {"id": "a", "task": "Look."}).run()
    with pytest.raises(FleetError, match="ran in place"):
        ship()


def test_a_ship_branch_with_the_users_commits_is_left_alone_until_they_are_merged(fake, repo, ship):
    finished(fake, repo)
    git(repo, "switch", "--quiet", ship().branch)
    mine = commit(repo, {"mine": ""})
    git(repo, "switch", "--quiet", "main")
    with pytest.raises(FleetError, match="moved by someone else"):
        ship()
    assert git(repo, "rev-parse", SHIP) == mine
    git(repo, "merge", "--quiet", "--ff-only", SHIP)
    finished(fake, repo, editor("a"), editor("b"))
    assert ship().commit and subjects(repo) == ["Add b"]


def test_a_ship_branch_that_is_checked_out_is_never_moved(fake, repo, ship):
    finished(fake, repo)
    first = ship()
    git(repo, "switch", "--quiet", SHIP)
    assert ship() == first
    git(repo, "branch", "--force", "main", git(repo, "commit-tree", "-p", "main", "-m", "On", "main^{tree}"))
    assert "is checked out" in ship().failure and git(repo, "rev-parse", SHIP) == first.commit


REPORT = "Thanks @octocat.\n\nBREAKING CHANGE: a is\nnew\nFixes #12\nCo-authored-by: Al <al@x.org>\n\nFleet-Metric: 9"


@pytest.mark.parametrize("squash, trusted", [(False, True), (False, False), (True, False)])
def test_footers_and_labels_are_kept_and_an_untrusted_message_is_inert(fake, repo, ship, squash, trusted):
    workers = editor("a", type="write"), editor("b", type="write")
    finished(fake, repo, *workers, does=lambda job: act(job, REPORT), config={"trust_repo": trusted})
    shipment = ship(squash=squash)
    text, trailers = (git(repo, "log", "-1", f"--format={part}", SHIP) for part in ("%B", "%(trailers:only)"))
    assert "Co-authored-by: Al <al@x.org>" in trailers and "\nBREAKING CHANGE: a is new\n" in text
    assert ("Fleet-Untrusted" in trailers) == shipment.untrusted == (not trusted) and "Metric" not in trailers
    assert ("@octocat" in text) == ("\nFixes #12\n" in text) == trusted and len(subjects(repo)) == 2 - squash


@pytest.fixture
def signs(repo, tmp_path):
    """The user's git signs with an ECDSA key, whose signatures differ each time. Its hooks leave a mark."""
    key = tmp_path / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-f", key], check=True)
    write(tmp_path, {"signers": f"* {key.with_suffix('.pub').read_text()}"})
    settings = {"commit.gpgSign": "true", "gpg.format": "ssh", "user.signingKey": key}
    for name, value in {**settings, "gpg.ssh.allowedSignersFile": tmp_path / "signers"}.items():
        git(repo, "config", name, value)
    for hook in ("pre-commit", "commit-msg", "post-commit", "reference-transaction"):
        write(repo, {f".git/hooks/{hook}": f"#!/bin/sh\ntouch {tmp_path}/hooked"})
        (repo / ".git/hooks" / hook).chmod(0o755)
    return key


def test_if_the_users_git_signs_every_commit_is_signed_once_and_no_hook_runs(fake, repo, ship, signs, tmp_path):
    finished(fake, repo, editor("a"), editor("b"))
    first = ship(yes=False)
    assert git(repo, "log", "--format=%G?", f"main..{SHIP}") == "G\nG" and ship() == first
    assert not (tmp_path / "hooked").exists()


def test_untrusted_work_is_signed_only_after_a_yes(fake, repo, ship, signs):
    finished(fake, repo, editor("a", type="write"), config={"trust_repo": False})
    with pytest.raises(FleetError, match="--yes"):
        ship(yes=False)
    assert not refs(repo, f"refs/heads/{SHIP}") and git(repo, "log", "-1", "--format=%G?", ship().commit) == "G"


def test_a_signature_that_fails_leaves_no_unsigned_branch(fake, repo, ship, signs):
    finished(fake, repo)
    signs.unlink()
    with pytest.raises(FleetError, match="could not sign"):
        ship()
    assert not refs(repo, f"refs/heads/{SHIP}")


def loop(fake, repo, *verdicts, **stop_when):
    reviews, rounds = iter(verdicts), itertools.count(1)

    def does(job):
        if job.title == "builder":
            return write(job.cwd, {"a": str(next(rounds))}) or "Built it.\n\nRefs: #7"
        return f"Fixes #99\n\nverdict: {next(reviews)}" if job.title == "reviewer" else act(job)

    builder = {"id": "builder", "type": "write", "task": "Add the parser"}
    workers = builder, {"id": "reviewer", "type": "reviewer", "task": "Judge."}
    return finished(fake, repo, *workers, does=does, type="iterative", stop_when=stop_when)


def test_a_review_loop_is_one_commit_that_says_what_was_built(fake, repo, ship):
    loop(fake, repo, "iterate", "lgtm", max_iterations=2)
    assert ship().exit_code == 0 and subjects(repo) == ["Add the parser"] and files_of(repo, SHIP)["a"] == "2"
    text = git(repo, "log", "-1", "--format=%B", SHIP)
    assert "\nRefs: #7\n" in text and "#99" not in text and "lgtm" not in text


def test_a_loop_that_was_not_approved_is_no_success(fake, repo, ship):
    loop(fake, repo, "iterate", max_iterations=1)
    assert "not approved after 1 round" in ship().incomplete


def test_a_loops_conflict_is_resolved_and_the_loop_stays_as_it_was(fake, repo, ship):
    before = loop(fake, repo, "lgtm", max_iterations=1).status
    commit(repo, {"a": "mine"})
    assert ship(resolve=True).exit_code == 0 and files_of(repo, SHIP)["a"] == "both"
    assert fake.run().stop_reason == "approved" and fake.status.iterations == before.iterations
    assert fake.statuses["resolve"] == "DONE"


def test_a_search_ships_its_keeps_if_the_eval_still_works(fake, repo, ship):
    scores = iter("527")

    def does(job):
        if job.command:
            return FAILS if (job.cwd / "poison").exists() else (job.cwd / "score").read_text()
        write(job.cwd, {"score": (score := next(scores))})
        return f"Try {score}"

    commit(repo, {"score": "1", "program.md": "Raise it."})
    problem = {"workdir": str(repo), "eval_command": "measure", "metric_direction": "maximize", "eval_repeats": 1}
    fake.plan(does, problem=problem, search={"enabled": False}, stop_when={"max_iterations": 3}).run()
    commit(repo, {"new": ""})
    assert "one run gave 7" in ship().tests[0] and subjects(repo) == ["Try 5", "Try 7"]
    commit(repo, {"poison": ""})
    assert "eval_command failed" in ship().failure


def test_a_union_log_is_united_for_a_dependent_in_the_result_and_in_a_ship(fake, repo, ship):
    def appends(job):
        write(job.cwd, {"log": (job.cwd / "log").read_text() + f"{job.title}\n"})

    commit(repo, {".gitattributes": "log merge=union\n", "log": "old\n"})
    workers = editor("a"), editor("b"), editor("c", depends_on=["a", "b"]), editor("d")
    assert fake.plan(appends, *workers, repo=str(repo), config={"common_files": ["log"]}).run().status == "completed"
    assert sorted(files_of(repo, "fleet/crew/result")["log"].split()) == [*"abcd", "old"]
    commit(repo, {"log": "old\nmine\n", ".gitattributes": None})
    ship()
    assert sorted(files_of(repo, SHIP)["log"].split()) == [*"abcd", "mine", "old"]
