"""A round's review. Only what this round's reviewer wrote, in this very attempt, can be a verdict."""

import asyncio
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fleet.base.files import read_text, write_atomic
from fleet.base.text import one_line
from fleet.engine.events import Outcome
from fleet.engine.request import JobRequest
from fleet.engine.state import Step
from fleet.tasks import prompt
from fleet.tasks.agent import Brief, agent
from fleet.tasks.prompt import Handoff
from fleet.tasks.review_loop.round import Round
from fleet.tasks.review_loop.verdict import NoVerdict, read_verdict
from fleet.tasks.rounds import Verdict

_REVIEW_LIMIT = 2**20
_TASKS_LIMIT = 60_000
_PRODUCTS_LIMIT = 20_000
_OWN_WORDS_LIMIT = 60_000  # of an earlier answer, as the reviewer is reminded of it
_SECOND_FILE = "other-review.md"  # in the job's folder, if the reviewer wrote review.md in both places
_REASONS = {"escalate": "the reviewer asks for a person"}


class _Unclear(NamedTuple):
    """An answer without a verdict."""

    text: str
    problem: NoVerdict


async def review(this: Round) -> Verdict:
    """Ask the reviewer for a verdict, and once more if there is none."""
    name, unclear = this.loop.reviewer.id, None
    request = JobRequest(this.loop.reviewer, edits=False, write=(this.folder,))
    for scope in (this.scope.child(name), this.scope.child(f"_again/{name}")):
        result = await agent(scope, request, _brief(this, unclear))
        this.after_workers({name: result})
        if result.status != "DONE" or not result.step:
            return Verdict("failed", f"{name} failed: {result.reason}")
        text = _written(this, result.step)
        # A second answer may be the bare verdict, and the builders still need the reasons.
        whole = f"{unclear.text}\n\n{text}" if unclear and unclear.text.strip() not in text else text
        try:
            outcome = await asyncio.to_thread(_outcome, this, result.step, text)
        except NoVerdict as problem:
            unclear = _Unclear(text, problem)
        else:
            return Verdict(outcome, _REASONS.get(outcome), whole)
    return Verdict("invalid", "the reviewer gave no clear verdict, though it was asked twice", whole)


def _brief(this: Round, unclear: _Unclear | None) -> Brief:
    rules = [
        f"You are the reviewer of round {this.n}. Write your review to {this.folder / 'review.md'}, "
        "or give it as your final message. The builders read it in full.",
        "End it with a line that holds only your verdict, with no bullet or full stop: "
        "`verdict: lgtm` if the work is complete and right, "
        "`verdict: iterate` if the builders should go on, or `verdict: escalate` if it needs a person.",
    ]
    if unclear:
        rules.append(f"Your first answer had no verdict that fleet can use. {unclear.problem}")
    fingerprint = this.fingerprint(this.loop.reviewer)._replace(tree=this.tree)
    return Brief(fingerprint, rules, lambda: _handoffs(this, unclear), lambda: _set_aside(this))


def _handoffs(this: Round, unclear: _Unclear | None) -> Iterator[Handoff]:
    run, reviewer, builders, earlier = this.run, this.loop.reviewer, this.loop.builders, this.last_review
    for builder in builders:
        yield Handoff(f"The task of `{builder.id}`", prompt.task_of(run.layout, builder, _TASKS_LIMIT // len(builders)))
    yield from prompt.reports(run.layout, builders)
    if not reviewer.hide_repo:
        diff = run.git.repository.diff(this.loop.history.base, this.tree, prompt.DIFF_LIMIT)
        yield Handoff(
            "All changes since the first round began, less new files that git ignores", diff or "(none)", "diff"
        )
        if products := sorted(this.unrecorded().products):
            title = "Changed files that the diff cannot hold. Read those that matter in the workspace"
            yield Handoff(title, prompt.clip("\n".join(map(one_line, products)), _PRODUCTS_LIMIT))
    if this.gate_output:
        yield Handoff("The gate passed. What it printed", this.gate_output)
    if earlier and earlier.outcome != "lgtm":  # a further approval is worth having only as a fresh opinion
        source = this.loop.review_file(earlier.n)
        yield Handoff(f"Your review of round {earlier.n}", prompt.clip(earlier.entry.body, _OWN_WORDS_LIMIT, source))
    if unclear:
        yield Handoff("Your first answer", prompt.clip(unclear.text, _OWN_WORDS_LIMIT))


def _review_files(this: Round) -> tuple[Path, Path]:
    return this.folder / "review.md", this.run.layout.output(this.loop.reviewer.id) / "review.md"


def _set_aside(this: Round) -> None:
    """Rename any review.md that is there before the reviewer starts: it is not its verdict, and must not be lost."""
    for path in _review_files(this):
        if path.exists() or path.is_symlink():
            names = (path.with_name(f"review-earlier-{this.n}.{k}.md") for k in itertools.count(1))
            path.rename(next(name for name in names if not name.exists()))


def _written(this: Round, step: Step) -> str:
    """Return the review.md that this attempt wrote, else its final message, and keep a copy with the attempt."""
    folder, files = this.run.folder(step), _review_files(this)
    kept = folder.path / "review.md"
    if not kept.exists():
        texts = [(read_text(path, _REVIEW_LIMIT + 1) or "").rstrip() for path in files]
        text = (next(filter(None, texts), None) or folder.final_message().rstrip()) + "\n"
        if not texts[0]:
            this.run.saved.write(files[0], text)
        elif texts[1]:
            write_atomic(folder.path / _SECOND_FILE, texts[1])
        write_atomic(kept, text)
    return kept.read_text(encoding="utf-8")


def _outcome(this: Round, step: Step, review: str) -> Outcome:
    """Read a review's verdict, or raise NoVerdict. A verdict copied from the prompt or a builder does not count."""
    run = this.run
    folder = run.folder(step)
    if (folder.path / "review.md").stat().st_size > _REVIEW_LIMIT:
        raise NoVerdict("It is longer than 1 MB: shorten it.")
    prompts = [folder.prompt.read_text(encoding="utf-8"), this.loop.reviewer.prompt]
    text = _without(review, prompts)
    verdict = read_verdict(text)
    if verdict == "lgtm":  # a builder's words, and the reviewer's other words, may only ever take an approval away
        reports = [read_text(run.layout.result(worker.id), _REVIEW_LIMIT) or "" for worker in this.loop.builders]
        read_verdict(_without(text, reports))
        for other in (folder.final_message(), read_text(folder.path / _SECOND_FILE, _REVIEW_LIMIT) or ""):
            if other.strip() not in review:
                read_verdict(f"verdict: lgtm\n\n{_without(other, prompts + reports)[-_OWN_WORDS_LIMIT:]}")
    return verdict


def _without(text: str, echoes: list[str]) -> str:
    """Return the text with these echoes blanked out. A single line stays: it cannot be told from the reviewer's own."""
    for echo in (each.strip().replace("\r\n", "\n") for each in echoes):
        if "\n" in echo:
            text = text.replace(echo, "(repeated text)")
    return text
