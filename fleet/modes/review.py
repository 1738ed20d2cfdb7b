"""A round's review. Only what this round's reviewer wrote, in this very attempt, can be a verdict."""

import asyncio
import itertools
from collections.abc import Iterator
from pathlib import Path

from fleet.base.files import read_text, write_atomic
from fleet.engine.state import Step
from fleet.modes import prompt
from fleet.modes.attempts import Assignment, work
from fleet.modes.gate import Gated
from fleet.modes.history import Decision
from fleet.modes.prompt import Handoff
from fleet.modes.rounds import Round
from fleet.modes.verdict import NoVerdict, read_verdict
from fleet.spec.plan import Worker

_REVIEW_LIMIT = 2**20
_TASKS_LIMIT = 60_000
_REASONS = {"escalate": "the reviewer asks for a person"}


async def review(this: Round, gated: Gated) -> Decision:
    """Ask for a verdict, and once more if there is none."""
    run = this.run
    reviewer = run.plan.workers[run.plan.reviewer or ""]
    unclear: tuple[str, NoVerdict] | None = None
    for series in (f"{this.scope}/{reviewer.id}", f"{this.scope}/_again/{reviewer.id}"):
        result = await work(run, _assignment(this, reviewer, series, gated, unclear))
        this.settle({reviewer.id: result})
        if result.status != "DONE" or not result.step:
            return this.decision("failed", f"{reviewer.id} failed: {result.reason}")
        text = _written(this, reviewer, result.step)
        try:
            verdict = await asyncio.to_thread(read_verdict, _without_echo(this, reviewer, result.step, text))
        except NoVerdict as problem:
            unclear = text, problem
            continue
        both = f"{unclear[0]}\n\n{text}" if unclear and unclear[0].strip() not in text else text
        return this.decision(verdict, _REASONS.get(verdict), both)
    return this.decision("invalid", "the reviewer gave no clear verdict, though it was asked twice", text)


def _assignment(
    this: Round, reviewer: Worker, series: str, gated: Gated, unclear: tuple[str, NoVerdict] | None
) -> Assignment:
    run, layout = this.run, this.run.layout
    builders = [worker for worker in this.builders if reviewer.untrusted or not worker.untrusted]

    def handoffs() -> Iterator[Handoff]:
        for builder in builders:
            yield Handoff(f"The task of `{builder.id}`", prompt.clip(builder.prompt, _TASKS_LIMIT // len(builders)))
        yield from prompt.reports(layout, builders)
        if not reviewer.hide_repo:
            diff = run.git.repository.diff(run.git.base, this.tree, prompt.DIFF_LIMIT)
            yield Handoff("All changes since the first round began", diff or "(none)", "diff")
        if run.plan.gate:
            yield Handoff("The gate passed. What it printed", gated.output)
        if unclear:
            yield Handoff("Your first answer", unclear[0])

    def before() -> None:
        for path in _review_files(this, reviewer):
            _set_aside(path)

    rules = [
        f"You are the reviewer of round {this.n}. Write your review to {this.folder / 'review.md'}, "
        "or give it as your final message. The builders read it in full.",
        "End it with a line that holds only your verdict, with no bullet or full stop: "
        "`verdict: lgtm` if the work is complete and right, "
        "`verdict: iterate` if the builders should go on, or `verdict: escalate` if it needs a person.",
    ]
    if unclear:
        rules.append(f"Your first answer had no verdict that fleet can use. {unclear[1]}")
    return Assignment(
        reviewer,
        series,
        this.fingerprint(reviewer) | {"tree": this.tree},
        this.commit,
        rules,
        handoffs,
        before,
        edits=False,
        keeps_output=True,
        env=this.env,
        write=(this.folder,),
    )


def _review_files(this: Round, reviewer: Worker) -> tuple[Path, Path]:
    return this.folder / "review.md", this.run.layout.output(reviewer.id) / "review.md"


def _set_aside(path: Path) -> None:
    """Whatever stands there before the reviewer starts is not its verdict, and is never overwritten."""
    if path.exists() or path.is_symlink():
        names = (path.with_name(f"review-earlier-{n}.md") for n in itertools.count(1))
        path.rename(next(name for name in names if not name.exists()))


def _written(this: Round, reviewer: Worker, step: Step) -> str:
    """The review.md that this attempt wrote, else its final message. It is kept with the attempt."""
    folder, files = this.run.folder(step), _review_files(this, reviewer)
    kept = folder.path / "review.md"
    if not kept.exists():
        texts = (read_text(path, _REVIEW_LIMIT + 1) for path in files)
        text = next((text for text in texts if text and text.strip()), None) or folder.final_message()
        if not files[0].exists() or read_text(files[0], 1) == "":
            write_atomic(files[0], text)
        write_atomic(kept, text)
    return kept.read_text(encoding="utf-8")


def _without_echo(this: Round, reviewer: Worker, step: Step, text: str) -> str:
    """A prompt may show a verdict line as an example. Repeating the prompt is no verdict."""
    if len(text.encode()) > _REVIEW_LIMIT:
        raise NoVerdict("It is longer than 1 MB: shorten it.")
    given = this.run.folder(step).prompt.read_text(encoding="utf-8")
    for echo in (given.strip(), reviewer.prompt.strip()):
        if "\n" in echo:
            text = text.replace(echo.replace("\r\n", "\n"), "")
    return text
