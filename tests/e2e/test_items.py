"""`{item}` through the `fleet` command."""

from tests.support.fleets import scripted


def test_each_item_saves_its_own_output(fleet):
    saves = 'touch "$WORKER_OUTPUT_DIR/$FLEET_ITEM.md"'
    fleet.plan(scripted("w", saves, for_each=["a", "b"], outputs=["{item}.md"])).run()
    assert fleet.statuses() == {"w-a": "DONE", "w-b": "DONE"}


def test_a_check_sees_its_item_or_is_refused(fleet):
    fleet.write("a", "TODO\n")
    worker = scripted("w", "true", for_each=["a"])
    assert "$FLEET_ITEM" in fleet.plan(worker | {"check": "! grep -q TODO {item}"}).run(code=2).text
    assert "its check failed" in fleet.plan(worker | {"check": '! grep -q TODO "$FLEET_ITEM"'}).run(code=1).text
