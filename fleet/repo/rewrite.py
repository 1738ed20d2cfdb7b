"""Rewriting fleet's commits as a straight line on top of the user's, with messages that are fit to publish."""

from collections.abc import Sequence
from typing import NamedTuple

from fleet.base.github_text import inert
from fleet.base.text import count, one_line, some
from fleet.repo.merges import pick_trees
from fleet.repo.messages import message_with_footers, split_footers
from fleet.repo.repository import CommitInfo, Repository
from fleet.spec.common_files import rule_for
from fleet.spec.plan import UNTRUSTED_TRAILER, CommonFile

_KEPT = ("Fleet-Worker", "Fleet-Metric", UNTRUSTED_TRAILER)  # the other trailers serve only to resume a loop
_TITLE_WIDTH = 72
_BODY_LIMIT = 20_000


class Description(NamedTuple):
    """What a commit's message is to say."""

    subject: str
    body: str = ""
    footers: Sequence[str] = ()  # whole lines: the agent's, and then fleet's

    @classmethod
    def of(cls, commit: CommitInfo) -> "Description":
        first, _, rest = commit.body.partition("\n")
        body, footers = split_footers(rest if first.rstrip(".") == commit.subject.rstrip(".") else commit.body)
        footers += [f"{key}: {commit.trailers[key]}" for key in _KEPT if key in commit.trailers]
        return cls(commit.subject, body, footers)

    @property
    def labels(self) -> list[str]:
        return [line for line in self.footers if line.startswith(f"{UNTRUSTED_TRAILER}: ")]

    @property
    def title(self) -> str:
        return inert(self.subject) if self.labels else self.subject

    @property
    def text(self) -> str:
        text = message_with_footers(self.subject, self.body, self.footers)
        return inert(text) if self.labels else text


class Piece(NamedTuple):
    """One change that is to become a commit."""

    commit: str
    description: Description


def together(parts: Sequence[Description], subject: str | None = None) -> Description:
    """Describe several changes as one. All their footers stay."""
    subjects = list(dict.fromkeys(part.subject for part in parts))
    title = "; ".join(subjects)
    if len(title) > _TITLE_WIDTH and len(subjects) > 1:
        title = f"{one_line(subjects[0], _TITLE_WIDTH)}, and {count(len(subjects) - 1, 'more change')}"
    share, paragraphs = _BODY_LIMIT // len(parts), []
    for part in parts:
        paragraphs += [f"* {part.subject}"] if len(subjects) > 1 else []
        paragraphs.append(part.body if len(part.body) <= share else f"{part.body[:share]}…")
    body = "\n\n".join(dict.fromkeys(filter(None, paragraphs)))
    return Description(subject or title, body, [line for part in parts for line in part.footers])


def replay(
    repository: Repository,
    rules: Sequence[CommonFile],
    pieces: Sequence[Piece],
    mends: Description | None,
    onto: str,
    tree: str,
) -> list[tuple[str, Description]]:
    """Return the trees and messages of commits that lead from `onto` to `tree`: one for each piece that changes a file.

    A file in which a piece conflicts, or that a command makes again, is taken from `tree`. Whatever is left over goes
    into a commit for the resolver's `mends`, or else into the last. These may hold anyone's work, and get all labels.
    """
    current, taken, steps = repository.tree(onto), list[str](), list[tuple[str, Description]]()
    labels = [line for each in (*(piece.description for piece in pieces), mends) if each for line in each.labels]
    for commit, description in pieces:
        merge = pick_trees(repository, rules, commit, current)
        changed = (change.path for change in repository.changes(f"{commit}^", commit)) if merge.stale else ()
        combined = {*merge.conflicts, *(path for path in changed if rule_for(rules, path) in merge.stale)}
        if new := sorted(combined.difference(taken)):
            body = f"{description.body}\n\nThis commit holds the combined version of {some(new)}."
            description, taken = description._replace(body=body, footers=[*description.footers, *labels]), taken + new
        if (picked := repository.restore(merge.tree, tree, taken)) != current:
            steps.append((current := repository.hold(picked), description))
    if current != tree:
        last = mends or (steps.pop()[1] if steps else together([piece.description for piece in pieces]))
        steps.append((tree, last._replace(footers=[*last.footers, *labels])))
    return steps


def signed(repository: Repository, onto: str, tip: str) -> str:
    """Return the tip of signed copies of the commits from `onto` to `tip`."""
    parent = onto
    for entry in repository.log([tip], [onto]):
        parent = repository.sign(entry.commit, parent)
    return parent
