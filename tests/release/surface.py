"""Fleet's public surface, as one line for each fact. A later version may add lines, and must keep every one."""

import contextlib
import json
import subprocess
from pathlib import Path

from tests.release.frozen import json_of, thaw
from tests.support.fleets import scripted

_EVENT_KINDS = "fleet say tool result note error stderr reached refused text assistant tool_use tool_result"


def commands(fleet):
    """The commands, their arguments and their flags, as the Python that runs `fleet` has them."""
    script = Path(__file__).with_name("list_commands.py")
    return set(subprocess.check_output([fleet.program[0], "-P", script], text=True).splitlines())


def keys(fleet):
    """The keys of fleet.json and of `status --json`, with their types, choices and defaults."""
    lines = set()
    for name, flags in (("fleet.json", ()), ("status --json", ("--status",))):
        schema = json.loads(fleet("schema", *flags, root=False).stdout)
        lines.update(_facts(schema, schema.get("$defs", {}), f"{name} "))
    return lines


def fields(release, scratch, program, warm=None):
    """The fields that commands print with --json for a release's finished fleets."""
    lines = set()
    for fixture in sorted(release.glob("*-finished.toml")):
        with contextlib.closing(thaw(fixture, scratch / fixture.stem, warm)) as fleet:
            fleet.program = program
            printed = {command: json_of(fleet, command) for command in ("status", "validate", "audit")}
            printed["list"] = json.loads(fleet("list", "--json", root=False).stdout)
            if printed["status"]["type"] == "worktree":
                printed["merge"] = json_of(fleet, "merge")
            for command, value in printed.items():
                lines.update(_paths(value, f"{command} --json "))
            fleet.write("fleet.json", '{"colour": 1}')
            lines.update(_paths(json.loads(fleet("validate", "--json", code=2).stdout), "validate --json "))
    return lines


def exit_codes(fleet):
    """The exit codes of a short session, each with its situation."""
    lines = set()

    def note(situation, *commands):
        for command in commands:
            code = fleet(*command.split(), code=None).returncode
            lines.add(f"exit {code}: fleet {command}, {situation}")

    note("with no plan", "validate", "run", "status")
    fleet.plan(scripted("a", "false"), signals=True)
    note("before a launch", "validate", "graph", "status", "run --dry-run", "kill", "audit", "run --colour")
    note("with a new grant", "run")
    note("when a worker fails", "run --yes", "wait", "status", "report", "merge", "approve a", "kill b")
    fleet.plan(scripted("a", "true"), signals=True)
    note("when paused", "pause", "run", "wait")
    note("when all goes well", "resume", "wait", "run", "view a", "feed", "cleanup")
    note("after a run", *(f"feed --type {kind}" for kind in _EVENT_KINDS.split()), "reset")
    return lines


def _facts(schema, definitions, path):
    if reference := schema.get("$ref"):
        yield from _facts(definitions[reference.rpartition("/")[2]], definitions, path)
    for choice in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from _facts(choice, definitions, path)
    kinds = schema.get("type", [])
    yield from (f"{path.rstrip()} may be of type {kind}" for kind in ([kinds] if isinstance(kinds, str) else kinds))
    values = [schema["const"]] if "const" in schema else schema.get("enum", ())
    yield from (f"{path} may be {json.dumps(value)}" for value in values)
    if "default" in schema:
        yield f"{path} defaults to {json.dumps(schema['default'])}"
    if isinstance(items := schema.get("items"), dict):
        yield from _facts(items, definitions, f"{path}[]")
    for key, inner in schema.get("properties", {}).items():
        if path.startswith("fleet.json") and key not in schema.get("required", ()):
            yield f"{path}.{key} is optional"
        yield f"{path}.{key}"
        yield from _facts(inner, definitions, f"{path}.{key}")


def _paths(value, path):
    if isinstance(value, list):
        for item in value:
            yield from _paths(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from _paths(inner, f"{path}.{key}")
