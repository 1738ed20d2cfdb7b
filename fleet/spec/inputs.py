"""A plan's `inputs`: texts that are given at launch, for its prompts and its commands."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from fleet.base.digest import digest
from fleet.spec.context import Context
from fleet.spec.diagnostics import Diagnostics, closest, quoted, within
from fleet.spec.items import INPUT_VARIABLE, LONGEST_VALUE, variable
from fleet.spec.keys import InputKeys
from fleet.spec.plan import Access, Worker


class GivenInputs(NamedTuple):
    """The texts that the user has given, by name."""

    new: Mapping[str, str] = {}  # on this command line
    remembered: Mapping[str, str] = {}  # at earlier launches
    complete: bool = True  # False for a command that starts nothing, and so can do without a required input


def resolve_inputs(declared: Mapping[str, InputKeys], given: GivenInputs, diagnostics: Diagnostics) -> dict[str, str]:
    """Return the text of each declared input."""
    for name in given.new.keys() - declared.keys():
        guess = closest(name, declared)
        fix = f'did you mean "{guess}"?' if guess else f"declare it, or give one of: {', '.join(declared) or '(none)'}"
        diagnostics.refuse("inputs", f"--input names {quoted(name)}, which the plan does not declare", fix)
    texts: dict[str, str] = {}
    owners: dict[str, str] = {}  # by variable
    for name, keys in declared.items():
        place, text = within("inputs", name), {**given.remembered, **given.new}.get(name, keys.default)
        if not re.fullmatch(r"[\w-]{1,64}", name, re.ASCII):
            diagnostics.refuse(place, f"{quoted(name)} is not a usable name", "use letters, digits, _ and -")
        elif (other := owners.setdefault(variable(INPUT_VARIABLE, name), name)) != name:
            diagnostics.refuse(place, f"this and {other} would both be ${variable(INPUT_VARIABLE, name)}", "rename one")
        elif text is None:
            purpose = f" ({keys.description})" if keys.description else ""
            if given.complete:
                fix = f"give --input {name}=TEXT or --input {name}=@FILE, or set a default"
                diagnostics.refuse(place, f"this input is required{purpose}", fix)
        elif len(text.encode(errors="replace")) > LONGEST_VALUE or re.search("[\0\ud800-\udfff]", text):
            message = f"this is not text of at most {LONGEST_VALUE:,} bytes"
            diagnostics.refuse(place, message, "put long or binary material in shared/, and give its name")
        else:
            texts[name] = text
    return texts


def input_variables(inputs: Mapping[str, str]) -> dict[str, str]:
    return {variable(INPUT_VARIABLE, name): text for name, text in inputs.items()}


def with_variables(access: Access, inputs: Mapping[str, str]) -> Access:
    """Add the inputs to a job's variables. So a check, a gate or set-up runs again when one changes, as for `env`."""
    return replace(access, env={**input_variables(inputs), **access.env}) if inputs else access


def with_inputs(worker: Worker, context: Context) -> Worker:
    """Give a worker the inputs' variables. An agent uses those that its prompt names; a command may use any."""
    if not context.inputs:
        return worker
    named = set(re.findall(rf"{INPUT_VARIABLE}_\w+", worker.prompt))
    access = with_variables(worker.access, context.inputs)
    used = {name: access.env[name] for name in input_variables(context.inputs) if worker.command or name in named}
    return replace(worker, access=access, input_digest=digest(used) if used else None)
