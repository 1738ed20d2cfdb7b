"""Which workers of an iterative fleet are its reviewers: by role, else by type, else the one that is named like one."""

import re
from collections.abc import Mapping

from fleet.agents.types import TYPES
from fleet.spec.diagnostics import Diagnostics
from fleet.spec.keys import WorkerKeys

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")  # of code-review2, codeReview or PRReview
_WHOLE_WORDS = {"review", "reviews", "reviewer", "reviewers"}
_PART_OF_A_WORD = re.compile("(?<!p)review")


def reviewer_places(entries: Mapping[str, WorkerKeys], diagnostics: Diagnostics) -> list[str]:
    """Return the places of the entries whose verdicts count."""
    claims = (
        lambda keys: keys.role,
        lambda keys: keys.type == "reviewer",
        lambda keys: _WHOLE_WORDS.intersection(_words(keys.id)),
        lambda keys: any(map(_PART_OF_A_WORD.search, _words(keys.id))),
    )
    ranks = ([place for place, keys in entries.items() if claim(keys)] for claim in claims)
    if not (places := next(filter(None, ranks), None)):
        diagnostics.refuse("workers", "an iterative fleet needs a reviewer", 'add a worker of "type": "reviewer"')
        return []
    first = entries[places[0]]
    if first.type != "reviewer" and not first.role:
        if len(places) > 1:
            message = f"more than one could be the reviewer: {', '.join(entries[place].id for place in places[:5])}"
            diagnostics.refuse("workers", message, 'give each reviewer "role": "reviewer"')
            return []
        _warn_of_a_guess(first, places[0], diagnostics)
    _warn_of_others(entries, places, diagnostics)
    return places


def _warn_of_a_guess(reviewer: WorkerKeys, place: str, diagnostics: Diagnostics) -> None:
    in_a_word = _WHOLE_WORDS.isdisjoint(_words(reviewer.id))
    if in_a_word or (_edits(reviewer) and reviewer.id not in ("review", "reviewer")):
        guess = f'{reviewer.id} is taken for the reviewer only because its id holds "review"'
        diagnostics.warn(place, f'{guess}; to be sure, give the reviewer "type": "reviewer" or "role": "reviewer"')


def _warn_of_others(entries: Mapping[str, WorkerKeys], chosen: list[str], diagnostics: Diagnostics) -> None:
    """Warn of each worker that looks like a reviewer, and is none."""
    ids = " and ".join(entries[place].id for place in chosen[:5])
    for place, keys in entries.items():
        if place not in chosen and (
            keys.type == "reviewer" or (_is_named_like_a_reviewer(keys.id) and not _edits(keys))
        ):
            diagnostics.warn(
                place,
                f"{keys.id} has no say: only the verdict of {ids} counts, and {keys.id} runs as a builder. "
                f'For its approval to be needed too, give every reviewer "role": "reviewer"; or remove it',
            )


def _words(id: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(id)]


def _is_named_like_a_reviewer(id: str) -> bool:
    """Return true for an id such as security-review or reviewer-b, and false for review-notes or preview."""
    words = _words(id)
    return "reviewer" in words or bool(words and re.search("(?<!p)review(?:er)?$", words[-1]))


def _edits(keys: WorkerKeys) -> bool:
    return bool(keys.type and TYPES[keys.type].writes_workspace)
