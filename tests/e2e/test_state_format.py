import inspect

from fleet.cli.main import build_app
from tests.support.command_line import call
from tests.support.fleets import scripted


def test_every_command_refuses_a_newer_format_and_leaves_it_untouched(fleet, monkeypatch):
    monkeypatch.setenv("HOME", str(fleet.home))
    fleet.plan(scripted("a", "true"))
    fleet.write(".fleet/run/journal.jsonl", '{"event": "created", "format": 4}\n{"event": "of the future"}\n')

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in fleet.root.parent.rglob("*")}

    before, commands = contents(), [["reset", ".", "--hard", "--force"], ["launch", ".", "--force-relaunch"]]
    for command in build_app().registered_commands:
        parameters = inspect.signature(command.callback).parameters
        if "root" in parameters and command.name not in ("init", "demo"):  # those make a fleet, where there is none
            arguments = ("1" for name in ("id", "candidate", "text", "n", "ref") if name in parameters)
            commands.append([command.name, ".", *arguments])
    assert len(commands) > 20
    for command in commands:
        assert "Upgrade fleet; nothing was changed" in call(*command, cwd=fleet.root, code=2).err, command
    assert contents() == before
