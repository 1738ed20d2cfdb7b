"""The items of a `for_each`, and how their text and that of inputs reaches a prompt or a command."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

Item = str | Mapping[str, Any]

PLACEHOLDER = re.compile(r"\{(item|(?:item|input)\.[\w-]+)\}")
ITEM_VARIABLE, INPUT_VARIABLE = "FLEET_ITEM", "FLEET_INPUT"
LONGEST_VALUE = 100_000  # bytes: Linux refuses a variable of over 128 kB


class ListedItem(NamedTuple):
    """An item with the id of its worker, and the ids of the siblings that this waits for."""

    id: str
    item: Item
    after: Sequence[str] = ()


def text_of(value: Any) -> str:
    """Return a JSON value as a prompt or a variable holds it: text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def label_of(item: Item) -> str:
    """Return the text that names an item: itself, or an object's `id`, or else the object's first text."""
    if isinstance(item, str):
        return item
    return id_of(item) or next((each for each in item.values() if isinstance(each, str) and each), "")


def id_of(item: Item) -> str | None:
    return text_of(item["id"]) if isinstance(item, Mapping) and item.get("id") is not None else None


def after_of(item: Item) -> list[str]:
    """Return the `id`s that an item waits for."""
    after = item.get("after") if isinstance(item, Mapping) else None
    return [text_of(each) for each in (after if isinstance(after, list) else [after]) if each not in (None, "")]


def values_of(item: Item | None, inputs: Mapping[str, str] = {}) -> dict[str, Any]:
    """Return the value of each placeholder, by its name: `item`, `item.NAME` and `input.NAME`."""
    values: dict[str, Any] = {f"input.{name}": text for name, text in inputs.items()}
    if isinstance(item, Mapping):
        values |= {f"item.{name}": value for name, value in item.items()}
    return values if item is None else values | {"item": item}


def fill(text: str, values: Mapping[str, Any]) -> str:
    """Replace these placeholders in one pass, so that none in a value is replaced. Any others stay."""
    if values.keys().isdisjoint(placeholders_in(text)):
        return text
    return PLACEHOLDER.sub(lambda found: text_of(values[found[1]]) if found[1] in values else found[0], text)


def filled_length(text: str, values: Mapping[str, Any]) -> int:
    """Return the length that `fill` would give, which may be too much to make."""
    used = {name: times for name, times in placeholders_in(text).items() if name in values}
    return len(text) + sum(times * (len(text_of(values[name])) - len(name) - 2) for name, times in used.items())


@lru_cache(maxsize=16)
def placeholders_in(text: str) -> Mapping[str, int]:
    """Count a text's placeholders by name. It is cached, since thousands of workers may share one long prompt."""
    return Counter(PLACEHOLDER.findall(text))


def fields_in(texts: Iterable[str]) -> list[str]:
    """Return each NAME of an `{item.NAME}` in these texts."""
    names = (name for text in texts for name in placeholders_in(text) if name.startswith("item."))
    return [name.removeprefix("item.") for name in dict.fromkeys(names)]


def variable(prefix: str, name: str) -> str:
    """Return the variable that holds an item's field or an input."""
    return f"{prefix}_{re.sub('[^A-Za-z0-9]', '_', name).upper()}"


def item_variables(item: Item | None) -> dict[str, str]:
    """Return `$FLEET_ITEM_<NAME>` for each field of an object."""
    fields = item.items() if isinstance(item, Mapping) else ()
    return {variable(ITEM_VARIABLE, name): text_of(value) for name, value in fields}
