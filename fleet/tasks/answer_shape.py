"""The lines of a prompt that tell a source how to list its items."""

from collections.abc import Iterator, Sequence

from fleet.base.text import count
from fleet.spec.answers import field_name
from fleet.spec.items import fields_in, placeholders_in
from fleet.spec.plan import Listing, Worker

_PATHS = "from the top of the repository, with no wildcards, and with a / at the end of a folder"


def shape_rules(source: Worker, templates: Sequence[Worker]) -> Iterator[str]:
    """Yield what each of these lists needs of the source's answer. An `output_schema` already gives the shape."""
    lists = [(each, each.listing) for each in templates if each.listing]
    if lists and source.output_schema is None:
        keys = ", ".join(f'"{key}"' for key in dict.fromkeys(listing.key for _, listing in lists if listing.key))
        yield f"Your final message must be JSON, and nothing else: {f'an object with {keys}' if keys else 'a list'}."
    for template, listing in lists:
        name = f'"{listing.key}"' if listing.key else "The list"
        yield (
            f"{name} holds at most {count(listing.most, 'item')}, or is [] if there are none. Each goes to a worker of "
            "its own, which sees nothing else of your answer, so make each complete in itself."
        )
        if listing.in_order:
            yield "The items are done one after another, as you list them."
        elif template.target_files:
            yield 'The items are done side by side. One sees another\'s changes only by a shared file or "after".'
        if source.output_schema is None:
            yield _item_rule(template, listing)
        if listing.within:
            yield f"Every path in an item must lie within {', '.join(listing.within)}"


def _item_rule(template: Worker, listing: Listing) -> str:
    if any("item" in placeholders_in(pattern) for pattern in template.target_files):
        places = ", ".join(template.target_files)
        if places == "{item}":
            return f"Each item is a text: the path of the one file or folder that its worker may change, {_PATHS}."
        return f"Each item is a text. Its worker may change only {places}, with the item in place of {{item}}."
    extras = '"id" (a short name) and "after" (a list of the ids of the items that must be finished first)'
    if not listing.fields:
        return f"Each item is a text, or an object with fields of your choice, among them if you like {extras}."
    fields = "; ".join(_field(template, name) for name in listing.fields)
    return f"Each item is an object with {fields}. It may also have {extras}."


def _field(template: Worker, name: str) -> str:
    if f"{{item.{name}}}" in template.target_files:
        return f'"{name}" (a list of all the files or folders that its worker may change or create, {_PATHS})'
    if places := [pattern for pattern in template.target_files if name in fields_in([pattern])]:
        return f'"{name}" (its worker may change only {", ".join(places)})'
    return f'"{field_name(name)}"'
