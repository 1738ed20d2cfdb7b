"""The types of the values in fleet.json. Each accepts what people type, and shows its clean form in the schema."""

import math
import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from fleet.sandbox.network.policy import as_address, split_authority
from fleet.spec.diagnostics import BadValue, closest, quoted
from fleet.spec.items import Item
from fleet.spec.names import NAME

FLEET_VARIABLES = (
    *("FLEET_ROOT", "FLEET_SLOT", "FLEET_ITEM", "FLEET_ITERATION", "FLEET_SEED", "FLEET_ARTIFACTS"),
    *("FLEET_STATUS", "FLEET_RESULT_BRANCH", "WORKER_ID", "WORKER_TYPE", "WORKER_OUTPUT_DIR", "WORKER_BRANCH"),
)
_TEXTS = {"type": "array", "items": {"type": "string"}}


def _text(value: Any) -> str:
    """Read text, a whole number or a boolean as text. A fraction is refused: 3.10 would silently become "3.1"."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int):
        return str(value)
    raise BadValue(f"expected text, found {describe(value)}", "write it in double quotes")


def _word(value: Any) -> str:
    if not (word := _text(value).strip()):
        raise BadValue("this is empty", "fill it in, or remove it")
    return word


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise BadValue(f"expected a number, found {describe(value)}", "write a number")
    return value.strip() if isinstance(value, str) else value


def as_list(value: Any) -> list[Any]:
    """Read a list, skipping blank entries. One value stands for a list of one."""
    return [item for item in (value if isinstance(value, list) else [value]) if not is_blank(item)]


def as_object(value: Any, fix: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise BadValue(f"expected an object, found {describe(value)}", fix)
    return value


def command(value: Any) -> tuple[str, ...]:
    """Read a command as an argv. A string is run by `sh -c`."""
    if isinstance(value, str) and "\u00a0" in value:
        fix = "type a plain space; if it is meant, write the command as a list"
        raise BadValue("this holds a no-break space, which a shell does not split words at", fix)
    if isinstance(value, str):
        return "sh", "-c", value
    if isinstance(value, list) and value and not is_blank(value[0]):
        return tuple(map(_text, value))
    fix = 'write a shell command such as "make test", or a list such as ["make", "test"]'
    raise BadValue(f"expected a command, found {describe(value)}", fix)


def _matching(pattern: str, what: str, fix: str) -> AfterValidator:
    """Return a validator for a pattern. Its message stops at any `=`, since a secret may follow."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise BadValue(f"{quoted(text.partition('=')[0])} is not {what}", fix)
        return text

    return AfterValidator(check)


def _check_not_reserved(name: str) -> str:
    if name in FLEET_VARIABLES:
        raise BadValue(f"fleet sets {name} itself", "remove it, or choose another name")
    return name


def _host(entry: str) -> str:
    try:
        if not as_address(entry):
            split_authority(entry.removeprefix("*."))
    except ValueError:  # the entry is not shown: a URL may hold a password
        raise BadValue("this is not a host", "write name, name:port or *.suffix, with no scheme and no path") from None
    return entry.lower()


def _environment(value: Any) -> Any:
    return {name: text for name, text in as_object(value, 'write {"NAME": "value"}').items() if text is not None}


def _resources(value: Any) -> Any:
    written = as_object(value, 'write {"CPU": 4, "GPU": 1}')
    known = {"cpu": "CPU", "gpu": "GPU", "memory": "memory"}
    given = {name: amount for name, amount in written.items() if not (is_blank(amount) or is_comment(name))}
    return {known.get(name.strip().lower(), name): amount for name, amount in given.items()}


def _check_fractions(resources: dict[str, float]) -> dict[str, float]:
    for name, amount in resources.items():
        if amount > 1 and not amount.is_integer():
            raise BadValue(
                f"Ray cannot give a job {amount:g} of {quoted(name)}", "write a whole number, or one below 1"
            )
    return resources


def items(value: Any) -> tuple[Item, ...]:
    """Read the list of a `for_each`."""
    if isinstance(value, dict) or (isinstance(value, str) and "*" in value):
        fix = 'write ["a", "b"], {"glob": "packages/*"}, {"from": "planner"} or {"checklist": "TODO.md"}'
        raise BadValue("expected a list of items or a glob", fix)
    return tuple(item if isinstance(item, dict) else _word(item) for item in as_list(value))


def _repeats(value: Any) -> int | None:
    """Read `eval_repeats`: a number, or None for "auto"."""
    word = str(value).strip().lower()
    if word == "auto":
        return None
    if re.fullmatch(r"[1-9][0-9]{0,5}(\.0+)?", word):
        return int(float(word))
    raise BadValue(f"cannot use {describe(value)}", 'write "auto", or a whole number from 1')


def _limit(value: Any) -> tuple[float, bool]:
    """Return a constraint's limit, and whether that is a percentage."""
    text = str(value).strip()
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not abs(number) <= 1e300 or (text.endswith("%") and (number <= 0 or text.startswith("+"))):
        fix = 'write a number such as 0.91, or a percentage of the baseline, such as "105%"'
        raise BadValue(f"expected a limit, found {describe(value)}", fix)
    return number, text.endswith("%")


def _schema(value: Any) -> Any:
    if isinstance(value, dict | bool | str):
        return value
    raise BadValue(f"expected a JSON Schema, found {describe(value)}", "write an object, or the path of a file")


def choice(names: Iterable[str], **aliases: str) -> BeforeValidator:
    """Return a validator that accepts one of `names` or an alias, in any case and with `_` or a space for `-`."""
    meanings = {name: name for name in names} | aliases

    def read(value: Any) -> str:
        word = _word(value).lower()
        if meaning := meanings.get(re.sub("[ _]", "-", word)):
            return meaning
        guess = closest(word, meanings)
        options = f"write one of: {', '.join(meanings)}"
        raise BadValue(
            f"{quoted(value)} is not a choice", f'did you mean "{guess}"? Or {options}' if guess else options
        )

    return BeforeValidator(read)


def listed(names: Iterable[str]) -> WithJsonSchema:
    """Show `names` as the choices in the schema."""
    return WithJsonSchema({"type": "string", "enum": list(names)})


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def is_comment(key: str) -> bool:
    return key in ("$schema", "description") or key.startswith("_")


def describe(value: Any) -> str:
    """Name a JSON value for a message, such as "an empty list" or "the number 3"."""
    if isinstance(value, list | dict):
        return "an object" if isinstance(value, dict) else "a list" if value else "an empty list"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return quoted(value) if isinstance(value, str) else f"the number {value}"


_NUMBER = BeforeValidator(_number)
_LIST = BeforeValidator(as_list)

Text = Annotated[str, BeforeValidator(_text)]
Word = Annotated[str, BeforeValidator(_word)]
Words = Annotated[tuple[Word, ...], _LIST]
Name = Annotated[Word, WithJsonSchema({"type": "string", "pattern": NAME})]
Flag = Annotated[bool, BeforeValidator(lambda value: value.strip() if isinstance(value, str) else value)]
Number = Annotated[float, Field(allow_inf_nan=False), _NUMBER]
Amount = Annotated[float, Field(ge=0, le=10**12, allow_inf_nan=False), _NUMBER]
Count = Annotated[int, Field(ge=0, le=10**12), _NUMBER]
Positive = Annotated[int, Field(ge=1, le=10**12), _NUMBER]
Port = Annotated[int, Field(ge=1, le=65535), _NUMBER]
Ports = Annotated[tuple[Port, ...], _LIST]
Model = Annotated[
    Word,
    _matching(
        r"[A-Za-z0-9][\w./:@\[\]-]{0,255}",
        "a model name",
        "use letters, digits and . _ - / : @ [ ], starting with a letter or digit",
    ),
    AfterValidator(lambda name: name.lower() if name.lower() in ("sonnet", "haiku", "opus") else name),
]
Image = Annotated[
    Word,
    _matching(r"[A-Za-z0-9][\w./:@-]{0,511}", "an image's name", 'write a name such as "python:3.12", or an id'),
]
Runtime = Annotated[
    Word, _matching(r"[A-Za-z0-9][\w.-]{0,63}", "a runtime's name", 'write a name such as "runsc", with no path')
]
Effort = Annotated[
    Word, AfterValidator(str.lower), _matching("[a-z]+", "a level of effort", 'write a level such as "high"')
]
Variable = Annotated[
    Word,
    _matching(r"[A-Za-z_]\w*", "a variable's name", "write the name alone: letters, digits and _"),
    AfterValidator(_check_not_reserved),
]
Variables = Annotated[tuple[Variable, ...], _LIST]
Environment = Annotated[dict[Variable, Text], BeforeValidator(_environment)]
Texts = Annotated[dict[Word, Text], BeforeValidator(_environment)]
Resources = Annotated[dict[Word, Amount], BeforeValidator(_resources), AfterValidator(_check_fractions)]
Hosts = Annotated[tuple[Annotated[Word, AfterValidator(_host)], ...], _LIST]
Command = Annotated[
    tuple[str, ...],
    BeforeValidator(command),
    WithJsonSchema({"anyOf": [{"type": "string"}, _TEXTS | {"minItems": 1}]}),
]
Repeats = Annotated[
    int | None,
    BeforeValidator(_repeats),
    WithJsonSchema({"anyOf": [{"const": "auto"}, {"type": "integer", "minimum": 1}]}),
]
Limit = Annotated[tuple[float, bool], BeforeValidator(_limit), WithJsonSchema({"type": ["number", "string"]})]
Schema = Annotated[Any, BeforeValidator(_schema), WithJsonSchema({"type": ["object", "boolean", "string"]})]
