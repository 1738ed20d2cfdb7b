"""Which worker of an iterative fleet is its reviewer: the one whose verdict counts."""

import re
from collections.abc import Mapping

from fleet.agents.types import TYPES
from fleet.spec.keys import WorkerKeys
from fleet.spec.problems import Findings

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")  # of code-review2, codeReview or PRReview
_WHOLE_WORDS = {"review", "reviews", "reviewer", "reviewers"}
_PART_OF_A_WORD = re.compile("(?<!p)review")
_NAME_IT = 'give the reviewer "type": "reviewer"'


def candidates(entries: Mapping[str, WorkerKeys]) -> list[str]:
    """The places of the workers with the best claim: by type, by role, by a word of the id, by part of a word."""
    claims = (
        lambda keys: keys.type == "reviewer" and keys.role,
        lambda keys: keys.type == "reviewer",
        lambda keys: keys.role,
        lambda keys: _WHOLE_WORDS.intersection(_words(keys.id)),
        lambda keys: any(map(_PART_OF_A_WORD.search, _words(keys.id))),
    )
    ranks = ([place for place, keys in entries.items() if claim(keys)] for claim in claims)
    return next(filter(None, ranks), [])


def warn_of_doubts(entries: Mapping[str, WorkerKeys], chosen: str, findings: Findings) -> None:
    """Warn if the reviewer, at the place `chosen`, is a guess, and of each other worker that looks like a reviewer."""
    reviewer = entries[chosen]
    if reviewer.type != "reviewer" and not reviewer.role:
        in_a_word = _WHOLE_WORDS.isdisjoint(_words(reviewer.id))
        if in_a_word or (_edits(reviewer) and reviewer.id not in ("review", "reviewer")):
            guess = f'{reviewer.id} is taken for the reviewer only because its id holds "review"'
            findings.warn(chosen, f'{guess}; to be sure, {_NAME_IT} or "role": "reviewer"')
    for place, keys in entries.items():
        if place != chosen and (keys.type == "reviewer" or (_is_titled(keys.id) and not _edits(keys))):
            findings.warn(
                place,
                f"{keys.id} has no say: only the verdict of {reviewer.id} counts, and {keys.id} runs as a builder. "
                f"To have it heard, tell {reviewer.id} in its task to weigh the final message of {keys.id}; "
                f"to let it decide, {_how_to_choose(keys)}; or remove it",
            )


def _how_to_choose(keys: WorkerKeys) -> str:
    """A type outranks a role, so only both together outrank every other worker."""
    steps = ['give it "type": "reviewer"'] * (keys.type != "reviewer") + ['remove its "for_each"'] * bool(keys.for_each)
    return " and ".join([*steps, 'make it the one worker with "role": "reviewer"'])


def _words(id: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(id)]


def _is_titled(id: str) -> bool:
    """Like security-review or reviewer-b, and unlike review-notes or preview."""
    words = _words(id)
    return "reviewer" in words or bool(words and re.search("(?<!p)review(?:er)?$", words[-1]))


def _edits(keys: WorkerKeys) -> bool:
    return bool(keys.type and TYPES[keys.type].writes_workspace)
