"""Reading a worker's final message as the plan needs it: as a list of items, or as the value that a `when` compares.

A BadValue from here is a reason and a fix for the worker that gave the message.
"""

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fleet.base.text import one_line
from fleet.spec import graph
from fleet.spec.diagnostics import BadValue, quoted
from fleet.spec.items import ITEM_VARIABLE, LONGEST_VALUE, Item, after_of, id_of, text_of, variable
from fleet.spec.output_schema import parse_message
from fleet.spec.plan import Condition, Listing
from fleet.spec.values import describe

_MOST_FIELDS = 100
_ONLY_JSON = "answer with the JSON alone, and no text before or after it"


class ItemList(NamedTuple):
    """The items that one message lists."""

    items: list[Item]  # each comes later than those in its `after`
    untaken: int = 0  # of a command's, for being beyond `max`


def comparable(value: Any) -> str:
    """Return one text for all the ways to write an answer: `yes` and `"yes"`, or `1` and `1.0`."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = parse_message(value)
    return text_of(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def answer_to(condition: Condition, message: str) -> str:
    """Return the part of a message that the condition compares."""
    return comparable(message if condition.key is None else field_of(message, condition.key))


def subject_of(condition: Condition) -> str:
    """Return in words what a condition compares, as in "the answer of triage"."""
    return f"the {f'`{one_line(condition.key, 40)}`' if condition.key else 'answer'} of {condition.source}"


def field_of(message: str, key: str) -> Any:
    answer = _parsed(message)
    if not (isinstance(answer, dict) and key in answer):
        raise BadValue(f"the final message has no field {quoted(key)}", "answer with a JSON object that has it")
    return answer[key]


def items_in(message: str, listing: Listing, *, of_command: bool) -> ItemList:
    """Return the items that a message lists. A command may repeat an item, or list too many."""
    if listing.key:
        listed = field_of(message, listing.key)
    else:
        listed = _json_or_lines(message) if of_command else _parsed(message)
    if not isinstance(listed, list):
        what = f"the field {quoted(listing.key)}" if listing.key else "the final message"
        raise BadValue(
            f"{what} is {describe(listed)}, and not a list", "answer with a JSON list; [] if there is nothing"
        )
    if len(listed) > listing.most and not of_command:
        fix = f"list at most {listing.most}: combine related ones, or keep those that matter most"
        raise BadValue(f"it lists {len(listed):,} items", fix)
    if of_command:
        listed = list({text_of(each): each for each in listed}.values())
    items = in_dependency_order([_item(each, n) for n, each in enumerate(listed, 1)])
    for item in items[: listing.most]:
        require_fields(item, listing.fields)
    return ItemList(items[: listing.most], len(items[listing.most :]))


def require_fields(item: Item, fields: Sequence[str]) -> None:
    """Raise BadValue unless the item has these fields, and fits in a command's variables."""
    shown, names = quoted(text_of(item)), ", ".join(f'"{name}"' for name in fields)
    if len(text_of(item).encode()) > LONGEST_VALUE or (isinstance(item, Mapping) and len(item) > _MOST_FIELDS):
        raise BadValue(
            f"the item {shown} is too large", f"keep it to {LONGEST_VALUE:,} bytes and {_MOST_FIELDS} fields"
        )
    if any("\0" in text_of(value) for value in ([item] if isinstance(item, str) else item.values())):
        raise BadValue(f"the item {shown} holds a NUL", "remove that character")
    if isinstance(item, str) and fields:
        raise BadValue(f"the item {shown} is not an object", f"make each item an object with {names}")
    present = [own for own, value in item.items() if value is not None] if isinstance(item, Mapping) else []
    for name in fields:
        # A command's `$FLEET_ITEM_NAME` is listed as itself, since several spellings of a field give it.
        if not any(name in (own, variable(ITEM_VARIABLE, own)) for own in present):
            raise BadValue(f"the item {shown} has no {quoted(field_name(name))}", "give every item that field")


def field_name(field: str) -> str:
    """Return what to call one of a listing's `fields`, which may be the name of a variable."""
    return field.removeprefix(f"{ITEM_VARIABLE}_").lower() if field.startswith(f"{ITEM_VARIABLE}_") else field


def in_dependency_order(items: Sequence[Item]) -> list[Item]:
    """Sort items so that each follows those in its `after`, and otherwise as listed. Raises BadValue."""
    by_name: dict[str, Item] = {}
    for item in items:
        if (name := id_of(item) or text_of(item)) in by_name:
            if id_of(item):
                raise BadValue(f"two items have the id {quoted(name)}", "give each item an id of its own")
            raise BadValue(f"{quoted(name)} is listed twice", "list each item once")
        by_name[name] = item
    for name, item in by_name.items():
        if unknown := next((other for other in after_of(item) if not id_of(by_name.get(other, ""))), None):
            message = f"{quoted(name)} comes after {quoted(unknown)}, which is no item's id"
            raise BadValue(message, 'in "after", list only the ids of other items')
    order, cycles = graph.sort({name: after_of(item) for name, item in by_name.items()})
    if cycles:
        raise BadValue(f"these items wait for each other: {' -> '.join(cycles[0][:20])}", 'remove one "after"')
    return [by_name[name] for name in order]


def _item(value: Any, n: int) -> Item:
    if isinstance(value, dict) and value and isinstance(value.get("id") or "", str | int):
        return value
    if isinstance(value, str | int) and not isinstance(value, bool) and str(value).strip():
        return str(value).strip()
    found = "an empty or a badly named object" if isinstance(value, dict) else describe(value)
    raise BadValue(f"item {n} is {found}", 'make each item a text, or an object whose "id", if it has one, is a text')


def _parsed(message: str) -> Any:
    try:
        return parse_message(message)
    except ValueError as fault:
        raise BadValue(str(fault), _ONLY_JSON) from None


def _json_or_lines(message: str) -> Any:
    """Read a command's message. A lone number or word is a line, though it is JSON too."""
    with contextlib.suppress(ValueError):
        if isinstance(value := parse_message(message), list | dict):
            return value
    return [line.strip() for line in re.split(r"[\r\n]", message) if line.strip()]
