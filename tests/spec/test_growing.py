"""The keys of a plan that grows and chooses."""

import pytest

from fleet.spec.cost import worst_case_cost
from fleet.spec.growth import arranged, grown
from fleet.spec.inputs import GivenInputs
from tests.spec.plans import fleet, worker

SOURCE = worker("plan", type="read-only")
KIND = worker("plan", output_schema={"properties": {"kind": {"enum": ["bug", "docs"]}}})
LOOP = {"type": "iterative"}


def items(**keys):
    return worker("part", **{"for_each": {"from": "plan"}} | keys)


def when(**keys):
    return worker("fix", when={"from": "plan", "key": "kind", "is": "bug"} | keys)


def command(id, text, **keys):
    return {"id": id, "provider": "command", "command": text, **keys}


@pytest.mark.parametrize(
    ("workers", "top", "place", "hint"),
    [
        ([SOURCE, items(for_each={"from": "plann"})], {}, "workers[1].for_each.from", 'did you mean "plan"'),
        ([SOURCE, items(for_each={"from": "plan", "maxi": 2})], {}, "workers[1].for_each.maxi", 'did you mean "max"'),
        ([SOURCE, items(for_each={"from": "plan", "max": 0})], {}, "workers[1].for_each.max", "too small"),
        (
            [SOURCE, items(for_each={"from": "plan", "within": "src/"})],
            {},
            "workers[1].for_each.within",
            "does nothing",
        ),
        ([SOURCE, items(for_each={"from": "plan", "max": 5000}, review="x")], {}, "workers", "5,000 workers"),
        ([items(for_each={"from": "part"})], {}, "workers[0].depends_on", "wait for each other"),
        ([items(for_each={"checklist": "TODO.md"})], {}, "workers[0].for_each", "there is no"),
        ([items(for_each={"checklist": "../TODO.md"})], {}, "workers[0].for_each", "leads outside"),
        ([items(for_each=[{"id": "a"}], task="{item.name}")], {}, "workers[0].for_each", 'has no "name"'),
        ([items(for_each=[{"id": "a", "after": "b"}])], {}, "workers[0].for_each", "no item's id"),
        ([items(for_each=[{"id": "a"}, "b"])], {}, "workers[0].for_each", "mixes"),
        ([SOURCE, items(check="test -f {item.file}")], {}, "workers[1].check", "$FLEET_ITEM_FILE"),
        (
            [SOURCE, items(review={"provider": "command", "command": "cat {item}"})],
            {},
            "workers[1].review[0].command",
            "$FLEET_ITEM",
        ),
        ([KIND, when(), items()], {}, "workers[2].for_each", "cannot be a list"),
        ([worker("a", in_order=True)], {}, "workers[0].in_order", "without for_each"),
        ([SOURCE, when()], {}, "workers[1].when", "misspelt answer"),
        ([KIND, when(**{"is": "bugs"})], {}, "workers[1].when", "bug, docs"),
        ([KIND, when(**{"is": []})], {}, "workers[1].when", "never run"),
        ([KIND, worker("fix", when={"from": "plan"})], {}, "workers[1].when.is", "required"),
        ([KIND | {"for_each": ["a"]}, when()], {}, "workers[1].when", "no one answer"),
        ([worker("a", type="write", optional=True)], {}, "workers[0].optional", "edits in place"),
        ([worker("a", type="write", review="x")], {}, "workers[0].review", "edits in place"),
        ([worker("a", type="write", candidates=2)], {}, "workers[0].candidates", "edits in place"),
        ([worker("a", revisions=1)], {}, "workers[0].revisions", "nothing checks"),
        ([worker("a")], {"config": {"revisions": 1}}, "config.revisions", "no worker"),
        ([worker("a", command="true", candidates=2)], {}, "workers[0].command", "no candidate runs it"),
        (
            [{"id": "plan", "provider": "command", "command": "true"}, when(**{"is": "{input.v}"})],
            {},
            "workers[1].when.is",
            "not filled in",
        ),
        ([worker("a", judge="x")], {}, "workers[0].judge", "without candidates"),
        ([worker("a", candidates=1)], {}, "workers[0].candidates", "at least two"),
        ([worker("a", candidates=10**9 - 1)], {}, "workers[0].candidates", "more than 26"),
        ([worker("a", candidates=[{"type": "code-run"}, {}])], {}, "workers[0].candidates[0].type", "unknown key"),
        (
            [worker("a", candidates=[{"provider": "command"}, {}])],
            {},
            "workers[0].candidates[0].command",
            "needs a command",
        ),
        ([worker("a", review={"task": "x"})], {}, "workers[0].review.task", '"instructions"'),
        ([worker("a", review=[{"id": "x"}, {"id": "X"}])], {}, "workers[0].review[1].id", "another reviewer"),
        ([worker("a", review=True)], {}, "workers[0].review", "expected an agent"),
        ([worker("a", optional=True), worker("review")], LOOP, "workers[0].optional", "dag and worktree"),
        ([worker("a"), worker("review")], LOOP | {"config": {"revisions": 1}}, "config.revisions", "dag and worktree"),
        ([worker("a")], {"type": "dag", "final_review": "x"}, "final_review", "worktree"),
        ([worker("a")], {"config": {"final_revisions": 1}}, "config.final_revisions", "without final_review"),
        (
            [worker("a")],
            {"inputs": {"goal": {"description": "What for"}}},
            "inputs.goal",
            "(What for); give --input goal=",
        ),
        ([worker("a")], {"inputs": {"a-b": {"default": ""}, "a_b": {"default": ""}}}, "inputs.a_b", "would both be"),
        (
            [command("a", "echo {input.goal}")],
            {"inputs": {"goal": {"default": ""}}},
            "workers[0].command",
            "$FLEET_INPUT_GOAL",
        ),
    ],
)
def test_what_cannot_work_is_refused_at_its_place(folder, workers, top, place, hint):
    refused = folder.refused(fleet(*workers) | top)
    assert list(refused) == [place] and hint in refused[place]


def test_a_crew_is_named_for_its_worker_and_a_written_id_wins(folder):
    plan = folder.load(fleet(worker("a", candidates="2", review=[{"id": "safe"}, "x", "y"]), worker("a-2")))
    first, second, *rest = plan.workers["a"].crew
    assert (first, *rest) == ("a-1", "a-judge", "a-safe", "a-review", "a-review-2")
    assert second.startswith("a-2-") and plan.workers["a-2"].is_node


def test_a_model_stays_with_its_provider(folder):
    candidates = [{}, {"provider": "codex"}, {"provider": "pi", "max_budget_usd": 3}]
    own = worker("a", provider="codex", model="mine", max_budget_per_iter=2, candidates=candidates, review="x")
    workers = folder.load(fleet(own) | {"config": {"provider": "pi", "model": "v/ours", "check": "true"}}).workers
    assert [(workers[id].provider, workers[id].model, workers[id].max_budget_usd) for id in workers["a"].crew] == [
        *[("codex", "mine", 2)] * 2,
        ("pi", "v/ours", 3),
        *[("pi", "v/ours", 1)] * 2,
    ]
    assert [bool(workers[id].check) for id in workers["a"].crew] == [True, True, True, False, False]


def test_placeholders_are_filled_in_one_pass(repo):
    item = {"id": "A 1", "text": "{item.id} {input.x}", "files": ["a*.c", "b"], "n": 3}
    entry = items(for_each=[item], task="{item.text}|{item.n}|{input.x}", target_files=["src/{item.files}"])
    made = repo.load(fleet(entry) | {"inputs": {"x": {"default": "{item}"}}}).workers["part-a-1"]
    assert (made.prompt, made.target_files) == ("{item.id} {input.x}|3|{item}", ("src/a\\*.c", "src/b", "src/b/"))


def test_a_given_input_wins_over_a_remembered_one_and_env_over_both(folder):
    plan = fleet(worker("a", task="{input.x}"), worker("b", env={"FLEET_INPUT_X": "own"})) | {"inputs": {"x": {}}}
    workers = folder.load(plan, inputs=GivenInputs({"x": "new"}, {"x": "old", "gone": ""})).workers
    assert [workers["a"].prompt, *(workers[id].access.env["FLEET_INPUT_X"] for id in "ab")] == ["new", "new", "own"]
    assert 'did you mean "x"' in folder.refused(plan, inputs=GivenInputs({"X": "", "x": ""}))["inputs"]


@pytest.mark.parametrize(
    ("keys", "hint"),
    [
        ({"for_each": "plan"}, '{"from": "plan"}'),
        ({"candidates": ["codex", {}]}, '{"provider": "codex"}'),
        ({"review": "Is {item} right?"}, "no for_each"),
    ],
)
def test_a_likely_slip_gets_a_warning(folder, keys, hint):
    (warning,) = folder.load(fleet(SOURCE, worker("a", **keys))).warnings
    assert hint in warning


def test_braces_that_only_look_like_a_placeholder_are_a_glob(repo):
    assert repo.load(fleet(worker("a", target_files=["src/{item.py,cart.py}"]))).workers["a"].target_files


@pytest.mark.parametrize(("other", "may_overlap"), [("docs", True), (["docs", "bug"], False)])
def test_only_workers_whose_conditions_exclude_each_other_may_overlap(repo, other, may_overlap):
    pair = when() | {"target_files": "a"}, when(**{"is": other}) | {"id": "other", "target_files": "a"}
    plan = fleet(KIND | {"type": "read-only"}, *pair)
    assert repo.load(plan) if may_overlap else "overlap" in repo.refused(plan)["workers[2].target_files"]


def test_a_condition_may_rest_on_a_boolean_or_a_reference(folder):
    schema = {
        "$defs": {"k": {"oneOf": [{"const": 1}, {"type": "boolean"}]}},
        "properties": {"kind": {"$ref": "#/$defs/k"}},
    }
    assert folder.load(fleet(worker("plan", output_schema=schema), when(**{"is": False}))).workers[
        "fix"
    ].depends_on == ("plan",)


def test_items_get_usable_ids_that_clash_with_nothing(folder):
    plan = folder.load(fleet(SOURCE, items(review="x"), worker("part-taken")))
    texts = ["taken", "a b", "A-B", "a b review", "日本", "x" * 300, "src/" + "deep/" * 20 + "name.py", "word " * 40]
    listed = arranged(plan, {}, "part", [texts])
    made = grown(plan, {"part": listed}).rows
    assert len({each.id.lower() for each in made}) == 3 + 2 * len(texts) and max(len(each.id) for each in made) <= 64
    assert listed[6].id.endswith("deep-name-py") and listed[7].id.startswith("part-word-word")
    assert arranged(plan, {"part": listed}, "part", [texts[2:]]) == listed[2:]


@pytest.mark.parametrize(
    ("keys", "cost"),
    [
        ({}, 1 + 20),
        ({"for_each": {"from": "plan", "max": 2}, "check": "x", "revisions": 2, "retries": 1}, 1 + 2 * 6),
        ({"for_each": None, "review": ["x", "y"]}, 1 + 3 + 3 * 2 * 2),
        ({"for_each": None, "candidates": 3}, 1 + 3 + 2),
    ],
)
def test_the_worst_case_counts_full_lists_revisions_and_second_askings(folder, keys, cost):
    assert worst_case_cost(folder.load(fleet(SOURCE, items(**keys)))) == cost


def test_the_launch_checks_each_candidates_login_for_its_own_model(folder):
    candidates = [{}, {"model": "opus"}, {"provider": "pi", "model": "openai/gpt-5"}]
    plan = folder.load(fleet(worker("a", candidates=candidates)))
    assert [plan.workers[id].needs.request.model for id in ("a-1", "a-2", "a-3")] == [None, "opus", "openai/gpt-5"]
