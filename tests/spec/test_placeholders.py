import pytest

from tests.spec.plans import fleet, worker

BLIND = "! grep -q TODO {item}"


def each(**keys):
    return worker("w", **{"for_each": ["a", "src/b.py"], "type": "code-run", **keys})


def test_outputs_are_filled_in(folder):
    plan = folder.load(fleet(each(outputs=["{item}.md", "./all.md"])))
    assert [w.outputs for w in plan.workers.values()] == [("a.md", "all.md"), ("src/b.py.md", "all.md")]


@pytest.mark.parametrize(
    ("output", "item"),
    [
        *(("{item}", item) for item in ("../up", "/etc/passwd", ".", "~/notes", "x" * 300, "x/" * 2000)),
        ("notes/{item}.md", "a/../../../up"),
        (".{item}/up", "."),
    ],
    ids=lambda value: value[:20],
)
def test_an_item_that_makes_an_output_no_file_of_its_folder_is_refused(folder, output, item):
    refused = folder.refused(fleet(each(for_each=["fine", item], outputs=output)))
    assert "change the item" in refused["workers[0].outputs"]


@pytest.mark.parametrize("key", ["check", "command"])
@pytest.mark.parametrize("command", [BLIND, ["grep", "-q", "TODO", "{item}"], "cat ${other} {item}.md"])
def test_a_command_that_would_keep_the_placeholder_is_refused(folder, key, command):
    config = {"provider": "command", "command": "true"}
    assert "$FLEET_ITEM" in folder.refused(fleet(each(**{key: command}), config=config))[f"workers[0].{key}"]
    assert "$FLEET_ITEM" in folder.refused(fleet(each(), config=config | {key: command}))[f"config.{key}"]


@pytest.mark.parametrize(
    "check",
    [
        'grep -q ok "$FLEET_ITEM"',
        'for item in *; do test -s "${item}"; done',
        ["python", "-c", "import os; item = os.environ['FLEET_ITEM']; open(f'{item}.md')"],
        ["bash", "-c", "$FLEET_ITEM"],
    ],
)
def test_a_command_with_a_variable_of_its_own_is_left_alone(folder, check):
    assert folder.load(fleet(each(check=check))).warnings == ()


def test_a_command_in_config_that_no_item_runs_is_left_alone(folder):
    plan = folder.load(fleet(each(check="true"), worker("plain"), config={"check": "echo {item}"}))
    assert plan.workers["plain"].check[-1] == "echo {item}"


def test_a_placeholder_in_env_is_refused_unless_a_command_could_fill_it(folder):
    env = {"TARGET": "{item}.py"}
    assert "$FLEET_ITEM" in folder.refused(fleet(each(env=env, check="test -s $TARGET")))["workers[0].env.TARGET"]
    assert list(folder.refused(fleet(each(), config={"env": env}))) == ["config.env.TARGET"]
    (warning,) = folder.load(fleet(each(env=env, check='./check "$TARGET" "$FLEET_ITEM"'))).warnings
    assert warning.startswith("workers[0].env.TARGET")


@pytest.mark.parametrize(
    ("plan", "place"),
    [
        (fleet(worker("w", type="write", outputs="{item}.md")), "workers[0].outputs"),
        (fleet(each(outputs="$FLEET_ITEM.md")), "workers[0].outputs"),
    ],
)
def test_an_output_that_nothing_fills_in_is_refused(folder, plan, place):
    assert list(folder.refused(plan)) == [place]


@pytest.mark.parametrize(
    ("plan", "place"),
    [
        (fleet(each(), config={"gate": BLIND}, repo="."), "config.gate"),
        (fleet(each(), config={"setup": 'make "$FLEET_ITEM"'}, repo="."), "config.setup"),
        (fleet(each(check=["grep", "-q", "ok", "$FLEET_ITEM"])), "workers[0].check"),
        (fleet(each(deny_tools="Bash(rm {item})")), "workers[0].deny_tools"),
        (fleet(each(output_schema={"const": "{item}"})), "workers[0].output_schema"),
        (fleet(each(env={"TARGET": "$FLEET_ITEM"})), "workers[0].env.TARGET"),
        (fleet(worker("w", task="Fix {item}.")), "workers[0].task"),
        (fleet(worker("w", check=BLIND)), "workers[0].check"),
    ],
)
def test_any_other_placeholder_that_stays_as_it_is_gets_a_warning(repo, plan, place):
    assert [warning.partition(":")[0] for warning in repo.load(plan).warnings] == [place]


def test_code_with_an_item_of_its_own_gets_no_warning(folder):
    code = "for item in items: print(f'{item}')"
    assert folder.load(fleet(worker("w", task=f"Explain `{code}`", check=["python", "-c", code]))).warnings == ()


@pytest.mark.parametrize(
    "check",
    [
        'test -f "$FLEET_ITEM" && ! grep -q TODO {item}',
        'echo "checking item $FLEET_ITEM"; ./lint --item={item}',
        "! grep -q TODO ${item}",
        'test -f "$FLEET_ITEM" && ! grep -q TODO "${item}"',
    ],
)
def test_an_item_that_the_command_never_sets_gets_a_warning_with_the_fix(folder, check):
    (warning,) = folder.load(fleet(each(check=check))).warnings
    assert warning.startswith("workers[0].check") and 'write "$FLEET_ITEM" in its place' in warning


@pytest.mark.parametrize(
    "keys",
    [
        {"check": "test -s ${item}", "env": {"item": "a"}},
        {"check": 'item="$FLEET_ITEM"; test -s ${item}'},
        {"check": "ls | while IFS= read -r item; do test -s ${item}; done"},
        {"check": ["node", "-e", "[1].forEach((item) => console.log(`${item}`))"]},
        {"check": ["python3", "-c", "for n, item in enumerate('ab'): print(f'{item}')  # FLEET_ITEM"]},
    ],
)
def test_an_item_that_is_set_gets_none(folder, keys):
    assert folder.load(fleet(each(**keys))).warnings == ()


@pytest.mark.parametrize(
    ("plan", "place"),
    [
        (fleet(worker("w"), config={"check": BLIND}), "config.check"),
        (fleet(worker("w"), config={"provider": "command", "command": BLIND}), "config.command"),
        (fleet(worker("w", check=f"echo next item; {BLIND}")), "workers[0].check"),
    ],
)
def test_a_placeholder_in_any_command_of_a_worker_without_items_gets_a_warning(folder, plan, place):
    (warning,) = folder.load(plan).warnings
    assert warning.startswith(f"{place}: w has no for_each")


def test_a_shared_command_may_read_the_variable_where_there_is_no_item(folder):
    assert folder.load(fleet(each(), worker("plain"), config={"check": 'test -e "./$FLEET_ITEM"'})).warnings == ()


def test_the_refusal_of_a_commands_own_variable_names_the_way_round(folder):
    code = 'for item in [1]: print(f"{item}")'
    assert "mention FLEET_ITEM" in folder.refused(fleet(each(check=["python3", "-c", code])))["workers[0].check"]
    assert folder.load(fleet(each(check=["python3", "-c", f"{code}  # FLEET_ITEM"]))).warnings == ()
