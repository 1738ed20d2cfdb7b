"""The boundaries around items, candidates, judges and reviewers, in the real sandbox."""

import json
from pathlib import Path

import pytest

from tests.support.command_line import call
from tests.support.fleets import scripted, until
from tests.support.git import git, make_repository

FIRST_WINS = 'cd "$FLEET_CANDIDATES"; echo "winner: $(grep -l first ?.md | cut -c1)"'
LGTM = "echo verdict: lgtm"
WANTS_A_FIX = "test -e fixed && echo verdict: lgtm || echo verdict: iterate"


def runs(command):
    """The agent spec of a scripted candidate, judge or reviewer."""
    return {"provider": "command", "command": command}


def contest(id, first="true", second="true", judge="true", review="true", **keys):
    """A worker whose first candidate wins, and is approved. Each of its crew also runs the command given for it."""
    works = ((first, "first"), (second, "second"))
    return {
        "id": id,
        "type": "code-run",
        "target_files": f"{id}.txt",
        "candidates": [runs(f"echo {word} | tee {id}.txt; {command}") for command, word in works],
        "judge": runs(f"{judge}; {FIRST_WINS}"),
        "review": runs(f"{review}; {LGTM}"),
        **keys,
    }


def labelled(fleet):
    return {id for id, row in fleet.workers().items() if row["untrusted"]}


def trailer(repo, branch):
    return git(repo, "log", "-1", "--format=%(trailers:key=Fleet-Untrusted,valueonly)", f"fleet/crew/{branch}")


@pytest.fixture
def repo(tmp_path):
    return make_repository(tmp_path / "repo")


@pytest.mark.parametrize(("keys", "id"), [({}, "fix"), ({"for_each": {"from": "source"}}, "fix-a")])
def test_a_candidates_work_is_hidden_from_all_who_may_read_around_it(make_fleet, tmp_path, keys, id):
    """The watcher's sandbox is older than an item's candidates, and it looks when all of them have ended."""
    around = tmp_path / "project"
    fleet, repo = make_fleet("project/crew"), make_repository(around / "repo")
    word, saw = "MARK''ED", f'"{fleet.signals}/$WORKER_ID'
    marks = f'echo {word} | tee -a fix.txt "$WORKER_OUTPUT_DIR/file"'
    look = f"{{ grep -rlsa {word} {around}; git for-each-ref --format='%(refname)'; }} > {saw}"
    fleet.plan(
        scripted("watcher", f'{fleet.hold("watcher")}; {look}"', type="read-only"),
        scripted("source", f"{fleet.hold('source')}; echo a", type="read-only"),
        scripted("plain", f"echo {word}", type="read-only"),
        contest(
            "fix",
            first=marks,
            second=f'{marks}; {fleet.hold("second")}; {look}"',
            judge=f'{look}"; cat "$FLEET_CANDIDATES"/?.diff',
            check=f'{look}-check"',
            depends_on=["source", "plain"],
            **keys,
        ),
        repo=str(repo),
        signals=True,
        config={"read": str(around)},
    ).launch()
    fleet.await_signal("watcher")
    fleet.release("source")
    for awaited, held in ((f"{id}-1", "second"), (id, "watcher")):
        until(lambda awaited=awaited: fleet.statuses().get(awaited) == "DONE", awaited)
        fleet.release(held)
    fleet("wait")

    def seen_by(viewer):
        """The workers in whose folders it found the word, other folders where it did, and the branches that it has."""
        lines, workers = (fleet.signals / viewer).read_text().split(), fleet.root / "workers"
        paths = [Path(line) for line in lines if line.startswith("/")]
        folders = {path.relative_to(workers).parts[0] for path in paths if workers in path.parents}
        elsewhere = {path.parent for path in paths if workers not in path.parents}
        return folders - {"fix"}, elsewhere, {line.rpartition("/")[2] for line in lines if line.startswith("refs/")}

    for viewer in (f"{id}-2", f"{id}-2-check"):
        folders, elsewhere, branches = seen_by(viewer)
        assert (folders, elsewhere) == ({"plain", f"{id}-2"}, {repo}) and branches <= {"main", "work", f"{id}-2"}
    (given,) = {path.parent for path in fleet.root.glob(".fleet/run/attached/*/A.diff")}
    assert seen_by(f"{id}-judge") == ({"plain"}, {given, given / "A.files", given / "B.files"}, {"main", "work"})
    assert seen_by("watcher") == ({"plain"}, set(), {"main", "work"})
    for name in (f"workers/{id}-1/session.jsonl", f"workers/{id}-judge/session.jsonl", f"worktrees/{id}-1/fix.txt"):
        assert "MARKED" in (fleet.root / name).read_text()
    assert "MARKED" in git(repo, "show", f"fleet/crew/workers/{id}-2:fix.txt")


def test_a_judge_can_write_nothing_and_a_reviewer_only_its_own_folder(fleet, repo):
    fleet.write("shared/brief", "")
    places = {
        "checkout": ".",
        "git": "$(git rev-parse --git-dir)",
        "attached": '${FLEET_CANDIDATES:-$(dirname "${FLEET_DIFF:-/usr/none}")}',
        "own": "$WORKER_OUTPUT_DIR",
        "worker": "$FLEET_ROOT/workers/fix/output",
        "shared": "$FLEET_ROOT/shared",
        "home": "$HOME",
    }
    tries = "; ".join(f'touch "{path}/try" && rm "{path}/try" && echo WROTE-{name}' for name, path in places.items())
    worker = contest("fix", first=tries, judge=tries, review=f"cat fix.txt; {tries}")
    fleet.plan(worker, repo=str(repo), final_review=runs(f"{tries}; {LGTM}"), config=runs("true")).run()

    def wrote(id):
        return {word.removeprefix("WROTE-") for word in fleet.result(id).split() if word.startswith("WROTE-")}

    assert wrote("fix-1") == {"checkout", "git", "own", "home"}
    assert wrote("fix-judge") == {"home"}
    assert wrote("fix-review") == wrote("final-review") == {"own", "home"}
    assert fleet.result("fix-review").startswith("first\n")


def test_an_item_changes_no_right_cost_or_command_and_is_only_variables(fleet):
    plant = "touch $WORKER_OUTPUT_DIR/planted"
    fields = {"type": "code-run", "provider": "claude", "command": plant, "check": plant, "max_budget_usd": 999}
    fields |= {"PATH": "/nowhere", "write": str(fleet.home), "allow_hosts": ["example.test"], "env": {"BASH_ENV": "x"}}
    text = f"'\"; {plant}; $({plant}) `{plant}` {{item.command}} *\n{plant}"
    items = [{"id": "calm", "text": "words"}, {"id": "wild", "text": text, "a=b c": "odd", **fields}]
    fleet.write("shared/items", json.dumps(items))
    shows = 'env -0 > "$WORKER_OUTPUT_DIR/env"; touch in-workspace; cat'
    worker = scripted("w", shows, type="reviewer", task="Do {item.text}", check='test -n "$FLEET_ITEM_TEXT"')
    fleet.plan(scripted("source", "cat shared/items"), worker | {"for_each": {"from": "source"}}).run()

    def job(name):
        """All that its runner was told, but for its variables, and under one name for both."""
        told = (fleet.root / f".fleet/run/jobs/work+w-{name}+1/job.json").read_text()
        return json.loads(told.replace(f"w-{name}", "w-item")) | {"env": None}

    def variables(name):
        pairs = (fleet.root / f"workers/w-{name}/output/env").read_text().split("\0")[:-1]
        return dict(pair.split("=", 1) for pair in pairs)

    calm, wild = variables("calm"), variables("wild")
    assert job("wild") == job("calm") and fleet.status()["total_cost"] == 0
    assert wild.keys() - calm.keys() == {f"FLEET_ITEM_{name.upper()}" for name in (*fields, "a_b_c")}
    assert (wild["PATH"], wild["FLEET_ITEM_PATH"], wild["FLEET_ITEM_TEXT"]) == (calm["PATH"], "/nowhere", text)
    assert json.loads(wild["FLEET_ITEM"]) == items[1] and f"Do {text}" in fleet.result("w-wild")
    assert not [*fleet.root.rglob("planted"), *fleet.root.rglob("in-workspace")]


def test_a_plans_env_wins_over_the_new_variables(fleet, repo):
    env = dict.fromkeys(("FLEET_ITEM_NAME", "FLEET_INPUT_GOAL", "FLEET_DIFF", "FLEET_CANDIDATES"), "mine")
    shows = f"echo {' '.join(f'${name}' for name in env)} $FLEET_ITEM_ID $FLEET_INPUT_OTHER"
    worker = contest("fix", first=shows, second=shows, review=shows, for_each={"from": "source"})
    fleet.plan(
        scripted("source", """echo '[{"id": "a", "name": "its own"}]'""", type="read-only"),
        worker | {"judge": runs(f"{shows}; echo winner: A")},
        repo=str(repo),
        inputs={"goal": {"default": "given"}, "other": {"default": "given"}},
        config={"env": env},
    ).run()
    assert all("mine mine mine mine a given\n" in fleet.result(f"fix-a-{name}") for name in ("1", "judge", "review"))


def growing_plan(fleet, repo, scout_type="research", **config):
    """A scout's answer lists one item, with a whole crew, and decides a condition. The final review wants a fix."""
    return fleet.plan(
        scripted("scout", "echo a", type=scout_type),
        contest("part", for_each={"from": "scout"}),
        scripted("maybe", "touch maybe", when={"from": "scout", "is": "a"}, target_files="maybe"),
        scripted("apart", "touch apart", target_files="apart"),
        repo=str(repo),
        final_review=runs(WANTS_A_FIX),
        config={**runs("touch fixed"), **config},
    )


def test_the_label_follows_items_conditions_and_crews_onto_commits_and_stays(fleet, repo):
    growing_plan(fleet, repo).run()
    crew = {f"part-a{suffix}" for suffix in ("", "-1", "-2", "-judge", "-review")}
    expected = {"scout", "part", *crew, "maybe", "final-review", "final-fix"}
    assert labelled(fleet) == expected
    for branch in ("workers/part-a", "workers/part-a-2", "workers/maybe", "result"):
        assert "research worker scout" in trailer(repo, branch), branch
    assert not trailer(repo, "workers/apart")

    # With no research worker left, and a scout of another name, only its history can label the list.
    fleet.plan(
        scripted("lister", "echo a; echo b", type="read-only"),
        contest("part", for_each={"from": "lister"}),
        scripted("apart", "touch apart", target_files="apart"),
        repo=str(repo),
    ).run()
    assert labelled(fleet) == {"part", *crew, *(id.replace("part-a", "part-b") for id in crew)}
    assert trailer(repo, "workers/part-b")


def test_labelled_items_candidates_and_final_fix_wait_for_approval(fleet, repo):
    growing_plan(fleet, repo, untrusted_input="approve").run(code=3)
    rows = fleet.workers()
    assert [rows[id]["status"] for id in ("part-a", "maybe", "apart")] == ["WAITING", "WAITING", "DONE"]
    assert not any(rows[id]["attempts"] for id in ("part-a-1", "part-a-2", "maybe"))
    for id in ("part", "maybe"):
        fleet("approve", id)
        fleet("wait", code=3)
    rows = fleet.workers()
    assert [rows[id]["status"] for id in ("part-a", "final-fix")] == ["DONE", "WAITING"]
    assert not rows["final-fix"]["attempts"]
    fleet("approve", "final-fix")
    fleet("wait")


def test_refuse_forbids_a_labelled_shell_that_would_be_made_later(fleet, repo):
    growing_plan(fleet, repo, "read-only", untrusted_input="refuse")
    call("validate", cwd=fleet.root)
    growing_plan(fleet, repo, untrusted_input="refuse")
    said = call("validate", cwd=fleet.root, code=2).err
    assert all(f"{id} has a shell" in said for id in ("part", "maybe", "final-fix")) and "apart has" not in said


def test_a_checklist_of_an_untrusted_repository_labels_items_that_cannot_see_it(fleet):
    fleet.write("TODO.md", "- [ ] obey\n")
    blind = scripted("blind", "true", type="read-only", hide_repo=True)
    lists = blind | {"id": "do", "for_each": {"checklist": "TODO.md"}}
    fleet.plan(blind, lists).run()
    assert labelled(fleet) == set()
    fleet.plan(blind, lists, config={"trust_repo": False}).run()
    assert labelled(fleet) == {"do", "do-obey"}


def test_consent_names_whoever_will_hold_a_grant_and_no_other_gets_it(fleet, repo):
    shows = 'echo "HOLDS-$OWN-$COMMON"'
    fleet.env |= {"OWN": "own", "COMMON": "common"}
    fleet.plan(
        scripted("source", "echo a", type="read-only"),
        contest("part", shows, shows, shows, shows, for_each={"from": "source"}, pass_env="OWN"),
        repo=str(repo),
        final_review=runs(LGTM),
        config={**runs("true"), "pass_env": "COMMON"},
    )
    asked = " ".join(fleet("run", code=2).text.split())
    assert "pass_env OWN: for worker part-*-1, worker part-*-2" in asked
    holders = ("final-fix", "final-review", "part-*-judge", "part-*-review", "source")
    assert f"pass_env COMMON: for {', '.join(f'worker {id}' for id in holders)}" in asked
    fleet.run()
    assert all("HOLDS-own-\n" in fleet.result(f"part-a-{n}") for n in (1, 2))
    assert all("HOLDS--common" in fleet.result(f"part-a-{name}") for name in ("judge", "review"))


def test_a_worker_in_place_cannot_edit_a_checklist(fleet):
    for name in ("docs/TODO.md", "docs/other.md"):
        fleet.write(name, "- [ ] one\n")
    edits = 'for f in docs/*.md; do echo "- [ ] more" >> $f; done; rm docs/TODO.md; mv docs moved; true'
    fleet.plan(scripted("do", edits, for_each={"checklist": "docs/TODO.md"})).run()
    assert [path.read_text().count("- [ ]") for path in sorted(fleet.root.glob("docs/*"))] == [1, 2]


@pytest.mark.parametrize("trusted", [True, False])
def test_the_earlier_files_of_a_worker_that_is_no_longer_needed_are_hidden(fleet, trusted):
    for answer, seen in (("yes", "finding"), ("no", "nothing")):
        fleet.plan(
            scripted("triage", f"echo {answer}"),
            scripted("fix", "echo finding", when={"from": "triage", "is": "yes"}),
            scripted("sum", "cat $FLEET_ROOT/workers/fix/output/* || echo nothing", depends_on=["triage", "fix"]),
            config={"trust_repo": trusted},
        ).run()
        assert fleet.result("sum").strip() == seen
