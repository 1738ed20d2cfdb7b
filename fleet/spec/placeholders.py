"""Find placeholders and `$FLEET_ITEM` where nothing fills them in. There, they let a check pass without looking."""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from fleet.spec.context import Context
from fleet.spec.items import INPUT_VARIABLE, ITEM_VARIABLE, placeholders_in, variable
from fleet.spec.keys import File, SourceKeys, WorkerKeys
from fleet.spec.plan import Command, Worker

ITEM = "{item}"

_UNFILLED = re.compile(r"(?<!\$)\{item\}")  # ${item} is the shell's own
_SHELL_VARIABLE = re.compile(r"\$\{item\}")
# `item` is plausibly the code's own variable, as in `for item in ...: print(f"{item}")`.
_SETS_ITEM = re.compile(
    r"(?<![\w$-])item(?: *:?=|, ?\w+(?: in\b| *=)| in\b|\) in\b)"  # item=, item => and `for item in`
    r"|\b(?:as|lambda|const|let|var|printf -v|read(?: -\w+(?: '')?)*(?: \w+)?) item\b|\bfor item;"
    r"|\(item(?:, ?\w+)*\) *(?:=>|:)"  # a function's parameter
)
_MENTIONS_VARIABLE = re.compile("FLEET_ITEM")
_READS_ITEM = re.compile(r"\$FLEET_ITEM\b|\$\{FLEET_ITEM\}")
_USE_THE_VARIABLE = 'write "$FLEET_ITEM" in its place'


def check_worker(template: Worker, keys: WorkerKeys, place: str, context: Context) -> None:
    """Report a worker's misplaced placeholders. `template` is the worker before any item is filled in."""
    if f"{place}.for_each" in context.diagnostics.dropped:
        return
    _check_prompt(template.prompt, f"{place}.task", context)
    for key in ("command", "check"):
        _check_named(getattr(template, key) or (), _has_fields(keys), keys.place_of(key, place), context)
    for key in ("outputs", "target_files", "branch"):
        texts = [keys.branch or ""] if key == "branch" else getattr(keys, key)
        for name in (name for text in texts for name in placeholders_in(text)):
            if name in {f"input.{each}" for each in context.declared_inputs} or (
                key == "branch" and name.startswith("item.")
            ):
                context.diagnostics.refuse(f"{place}.{key}", f"{{{name}}} is not filled in here", "write it out")
    bounds = keys.for_each.within if isinstance(keys.for_each, SourceKeys) else ()
    for key, texts in (("for_each.within", bounds), ("when.is", template.when.values if template.when else ())):
        for name in (name for text in texts for name in placeholders_in(text)):
            context.diagnostics.refuse(f"{place}.{key}", f"{{{name}}} is not filled in here", "write it out")
    if keys.for_each is None:
        _check_without_items(template, keys, place, context)
    else:
        _check_commands(template, keys, place, context)
        _check_values(template, keys, place, context)


def check_crew(pattern: Worker, keys: WorkerKeys, place: str, context: Context) -> None:
    """Report misplaced placeholders in a candidate, a judge or a reviewer. `keys` are those of its worker."""
    _check_prompt(pattern.prompt, f"{place}.instructions", context)
    if keys.for_each is None and pattern.role != "candidate" and _expects_item([_READS_ITEM.sub("", pattern.prompt)]):
        context.diagnostics.warn(f"{place}.instructions", "there is no for_each here, so no item is filled in")
    command = pattern.command or ()
    _check_named(command, _has_fields(keys), f"{place}.command", context)
    if keys.for_each is not None and _has(_UNFILLED, command) and not _has(_MENTIONS_VARIABLE, command):
        context.diagnostics.refuse(f"{place}.command", f"{ITEM} is not filled in in a command", _USE_THE_VARIABLE)


def check_fleet(top: File, context: Context) -> None:
    """Warn of a placeholder in a command that runs for the whole fleet, and so has no item."""
    config = context.config
    setup = config.setup.command if config.setup else None
    commands = {"config.gate": config.gate, "config.setup": setup, "on_complete_hook": top.on_complete_hook}
    for place, command in commands.items():
        _check_named(command or (), False, place, context)
        if _expects_item(command or ()):
            message = 'this runs for the whole fleet, so no item is filled in; to test each item, use "check"'
            context.diagnostics.warn(place, message)


def _has_fields(keys: WorkerKeys) -> bool:
    """Whether a worker's items may be objects."""
    listed = keys.for_each if isinstance(keys.for_each, tuple) else ()
    return isinstance(keys.for_each, SourceKeys) or any(not isinstance(item, str) for item in listed)


def _check_prompt(prompt: str, place: str, context: Context) -> None:
    """Warn of what may be a misspelt input. It is no error, since a prompt may quote code."""
    for name in placeholders_in(prompt) if context.declared_inputs else ():
        if name.startswith("input.") and name.removeprefix("input.") not in context.declared_inputs:
            context.diagnostics.warn(place, f"{{{name}}} stays as it is, since `inputs` does not declare that name")


def _check_named(command: Command, has_fields: bool, place: str, context: Context) -> None:
    """Refuse `{input.NAME}` or `{item.NAME}` in a command that never mentions its variable."""
    script = " ".join(command)
    for kind, name in re.findall(r"(?<!\$)\{(item|input)\.([\w-]+)\}", script):
        prefix, is_meant = (
            (ITEM_VARIABLE, has_fields) if kind == "item" else (INPUT_VARIABLE, name in context.declared_inputs)
        )
        if is_meant and prefix not in script:
            message = f"{{{kind}.{name}}} is not filled in in a command, so it would run as it stands"
            context.diagnostics.refuse(place, message, f'write "${variable(prefix, name)}" in its place')


def _check_commands(worker: Worker, keys: WorkerKeys, place: str, context: Context) -> None:
    """Check the commands of a `for_each` worker, which get the item only as `$FLEET_ITEM`."""
    for key, command in (("command", worker.command or ()), ("check", worker.check or ())):
        where = keys.place_of(key, place)
        if _has(_UNFILLED, command) and not _has(_MENTIONS_VARIABLE, command):
            in_shell = "" if command[:2] == ("sh", "-c") else ", and the command as one string, so that a shell runs it"
            message = f"{ITEM} is not filled in in a command, so {keys.id} would run it as it stands"
            own = f"; if {ITEM} is the command's own variable, mention FLEET_ITEM anywhere in it, even in a comment"
            context.diagnostics.refuse(where, message, _USE_THE_VARIABLE + in_shell + own)
        elif _has(_UNFILLED, command) and not _has(_SETS_ITEM, command):
            context.diagnostics.warn(where, f"{ITEM} is not filled in in a command; {_USE_THE_VARIABLE}")
        elif _has(_SHELL_VARIABLE, command) and not _has(_SETS_ITEM, command) and "item" not in worker.access.env:
            context.diagnostics.warn(where, f"nothing in the command or in env sets ${ITEM}; {_USE_THE_VARIABLE}")
        elif _passes_variable_unexpanded(command):
            message = "no shell runs a command that is a list, so $FLEET_ITEM stays as it is; write it as one string"
            context.diagnostics.warn(where, message)


def _check_values(worker: Worker, keys: WorkerKeys, place: str, context: Context) -> None:
    """Check the other keys of a `for_each` worker. Paths take `{item}`; the rest take no item at all."""
    diagnostics = context.diagnostics
    for name, value in worker.access.env.items():
        where = f"{keys.place_of('env', place)}.{name}"
        message = f"no item is filled in in env, so {keys.id} would get this value as it stands"
        if _UNFILLED.search(value) and not _has(_MENTIONS_VARIABLE, (worker.command or ()) + (worker.check or ())):
            diagnostics.refuse(where, message, 'remove it, and read "$FLEET_ITEM" in the command')
        elif _UNFILLED.search(value) or _READS_ITEM.search(value):
            diagnostics.warn(where, f'{message}; read "$FLEET_ITEM" in the command')
    schema = [json.dumps(keys.output_schema)]
    for key, texts in (("deny_tools", worker.deny_tools), ("output_schema", schema)):
        if _has(_UNFILLED, texts):
            diagnostics.warn(keys.place_of(key, place), f"{ITEM} is not filled in here; write what fits every item")
    for key in ("outputs", "target_files"):
        if _has(_READS_ITEM, getattr(keys, key)):
            diagnostics.refuse(f"{place}.{key}", "only commands read $FLEET_ITEM", f"write {ITEM} in its place")


def _check_without_items(worker: Worker, keys: WorkerKeys, place: str, context: Context) -> None:
    """Check a worker that has no `for_each`.

    A path that holds `{item}` is a mistake. A prompt or a command may quote code, and so gets only a warning.
    """
    message = f"{ITEM} means nothing without for_each"
    for key, paths in (("outputs", keys.outputs), ("target_files", keys.target_files), ("branch", [keys.branch or ""])):
        if any(name.partition(".")[0] == "item" for path in paths for name in placeholders_in(path)):
            context.diagnostics.refuse(f"{place}.{key}", message, "add for_each")
    message = f"{keys.id} has no for_each, so no item is filled in"
    if _expects_item([_READS_ITEM.sub("", worker.prompt)]):
        context.diagnostics.warn(f"{place}.task", f"{message}; add one")
    for key, command in (("command", worker.command or ()), ("check", worker.check or ())):
        if _expects_item(command if keys.given(key) else [_READS_ITEM.sub("", word) for word in command]):
            fix = 'write out what you mean, or add for_each and read "$FLEET_ITEM"'
            context.diagnostics.warn(keys.place_of(key, place), f"{message}; {fix}")


def _has(pattern: re.Pattern[str], texts: Iterable[str]) -> bool:
    return any(map(pattern.search, texts))


def _expects_item(texts: Sequence[str]) -> bool:
    return (_has(_UNFILLED, texts) and not _has(_SETS_ITEM, texts)) or _has(_READS_ITEM, texts)


def _passes_variable_unexpanded(command: Command) -> bool:
    """Return whether `$FLEET_ITEM` is in an argument that no shell will expand.

    An argument with spaces, or one after `-c`, may be a script for some shell, and so does not count.
    """
    arguments = (word for before, word in pairwise(command) if not re.fullmatch("-[a-z]*c", before))
    return any(_READS_ITEM.search(word) and len(word.split()) == 1 for word in arguments)
