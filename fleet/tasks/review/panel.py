"""A review: reviewers side by side, who must all approve. Only what one wrote in this very attempt is its verdict."""

import asyncio
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fleet.base.files import read_text, write_atomic
from fleet.base.text import some
from fleet.engine.events import Fingerprint, Outcome, Reviewed
from fleet.engine.request import JobRequest
from fleet.engine.run import Run
from fleet.engine.scope import Scope
from fleet.engine.state import Step
from fleet.spec.plan import Worker
from fleet.tasks import prompt
from fleet.tasks.agent import Brief
from fleet.tasks.prompt import Handoff
from fleet.tasks.review.ask import OWN_WORDS_LIMIT, Answer, ask, raise_if_stopped, without_echoes
from fleet.tasks.review.changes import Changes
from fleet.tasks.review.verdict import NoVerdict, read_verdict
from fleet.tasks.rounds import Verdict

NEEDS_A_PERSON = ("escalate", "invalid")

_REVIEW_LIMIT = 2**20
_SECOND_FILE = "other-review.md"  # in the job's folder, if the reviewer wrote review.md in both places
_HOW_TO_END = (
    "End it with a line that holds only your verdict, with no bullet or full stop: "
    "`verdict: lgtm` if the work is complete and right, "
    "`verdict: iterate` if it must be changed, or `verdict: escalate` if it needs a person."
)
_OBJECTIONS: dict[Outcome, str] = {  # the gravest first
    "escalate": "asks for a person",
    "invalid": "gave no clear verdict, though it was asked twice",
    "iterate": "asks for changes",
}


class Submission(NamedTuple):
    """The work that reviewers are to judge."""

    introduction: str  # the first line of their header
    authors: Sequence[Worker]
    changes: Changes
    title: str  # of the diff
    handoffs: Callable[[Worker], Iterable[Handoff]]  # for a reviewer, before the diff
    fingerprint: Callable[[Worker], Fingerprint]
    folder: Path | None = None  # where a lone reviewer writes its review, if not in its output folder


async def review(scope: Scope, reviewers: Sequence[Worker], submission: Submission) -> Verdict:
    """Ask each reviewer, record its verdict under the scope's path, and return the gravest. Raises Halt."""
    asked = await asyncio.gather(*(_Reviewer(scope, each, submission).answer() for each in reviewers))
    answers = {each.id: answer for each, answer in zip(reviewers, asked, strict=True)}
    raise_if_stopped((name, answer.result) for name, answer in answers.items())
    headed = (f"# The review by {name}\n\n{answer.text}" for name, answer in answers.items() if answer.text)
    text = "\n\n".join(headed) if len(reviewers) > 1 else asked[0].text
    for name, answer in answers.items():
        if answer.result.status != "DONE":
            return Verdict("failed", f"{name} failed: {answer.result.reason}", text)
    for outcome, words in _OBJECTIONS.items():
        if names := [name for name, answer in answers.items() if (answer.decision or "invalid") == outcome]:
            who = "the reviewer" if submission.folder else some(names)
            return Verdict(outcome, f"{who} {words if len(names) == 1 else _plural(words)}", text)
    return Verdict(feedback=text)


def earlier_review(run: Run, reviewer: Worker, works: Sequence[str]) -> Iterator[Handoff]:
    """Yield a reviewer's own latest review of these earlier versions of the work."""
    given = (run.state.reviews.get(work, {}).get(reviewer.id) for work in reversed(works))
    if latest := next(filter(None, given), None):
        text = prompt.clip(run.folder(run.state.steps[latest.key]).answer_text(), OWN_WORDS_LIMIT)
        yield Handoff("Your review of an earlier version of this work, which has been revised since", text)


def _plural(words: str) -> str:
    return words.replace("asks", "ask").replace("it was", "they were")


class _Reviewer:
    def __init__(self, scope: Scope, worker: Worker, submission: Submission) -> None:
        self._scope, self._run, self._worker, self._submission = scope, scope.run, worker, submission
        self._files = [
            folder / "review.md" for folder in (submission.folder, scope.run.layout.output(worker.id)) if folder
        ]

    async def answer(self) -> Answer[Outcome]:
        run, worker, submission = self._run, self._worker, self._submission
        changes = Changes(run) if worker.hide_repo else submission.changes
        request = changes.attached_to(
            JobRequest(worker, edits=False, write=(submission.folder,) if submission.folder else ())
        )
        rules = [
            submission.introduction,
            f"Write your review to {self._files[0]}, or give it as your final message.",
            _HOW_TO_END,
        ]
        brief = Brief(
            submission.fingerprint(worker),
            rules,
            lambda: [*submission.handoffs(worker), *changes.handoffs(submission.title)],
            self._set_aside,
        )
        answer = await ask(self._scope, request, brief, self._written, self._outcome)
        if answer.result.status == "DONE" and answer.result.step:
            reviewed = Reviewed(self._scope.path, worker.id, answer.decision or "invalid", answer.result.step.key)
            if run.state.reviews.get(reviewed.work, {}).get(worker.id) != reviewed:
                run.record(reviewed)
        return answer

    def _set_aside(self) -> None:
        """Rename any review.md that is there before the reviewer starts: it is not its verdict, nor to be lost."""
        n = next(reversed(list(self._scope.iterations.values())), 0)
        for path in self._files:
            if path.exists() or path.is_symlink():
                names = (path.with_name(f"review-earlier-{f'{n}.' if n else ''}{k}.md") for k in itertools.count(1))
                path.rename(next(name for name in names if not name.exists()))

    def _written(self, step: Step) -> str:
        """Return the review.md that this attempt wrote, else its final message, and keep a copy with the attempt."""
        folder = self._run.folder(step)
        if not folder.review.exists():
            first, *second = [(read_text(path, _REVIEW_LIMIT + 1) or "").rstrip() for path in self._files]
            text = (first or "".join(second) or folder.final_message().rstrip()) + "\n"
            if not first:
                self._run.saved.write(self._files[0], text)
            elif any(second):
                write_atomic(folder.path / _SECOND_FILE, second[0])
            write_atomic(folder.review, text)
        return folder.review.read_text(encoding="utf-8")

    def _outcome(self, step: Step, review: str) -> Outcome:
        """Read a review's verdict, or raise NoVerdict. A verdict copied from the prompt or an author does not count."""
        layout, folder = self._run.layout, self._run.folder(step)
        if folder.review.stat().st_size > _REVIEW_LIMIT:
            raise NoVerdict("It is longer than 1 MB: shorten it.")
        prompts = [folder.prompt.read_text(encoding="utf-8"), self._worker.prompt]
        text = without_echoes(review, prompts)
        verdict = read_verdict(text)
        if verdict == "lgtm":  # an author's words, and the reviewer's other words, may only ever take an approval away
            reports = [read_text(layout.result(worker.id), _REVIEW_LIMIT) or "" for worker in self._submission.authors]
            read_verdict(without_echoes(text, reports))
            for other in (folder.final_message(), read_text(folder.path / _SECOND_FILE, _REVIEW_LIMIT) or ""):
                if other.strip() not in review:
                    read_verdict(f"verdict: lgtm\n\n{without_echoes(other, prompts + reports)[-OWN_WORDS_LIMIT:]}")
        return verdict
