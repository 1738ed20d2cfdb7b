"""What the reviewers of a round are given."""

from collections.abc import Iterator

from fleet.base.text import one_line
from fleet.spec.plan import Worker
from fleet.tasks import prompt
from fleet.tasks.prompt import Handoff
from fleet.tasks.review.ask import OWN_WORDS_LIMIT
from fleet.tasks.review.changes import Changes
from fleet.tasks.review.panel import Submission, review
from fleet.tasks.review_loop.round import Round
from fleet.tasks.rounds import Verdict

_TASKS_LIMIT = 60_000
_PRODUCTS_LIMIT = 20_000


async def review_round(this: Round) -> Verdict:
    """Ask the loop's reviewers. With several, each writes in its own folder, and fleet puts all in the round's."""
    loop, is_alone = this.loop, len(this.loop.reviewers) == 1
    submission = Submission(
        introduction=f"You review round {this.n} of a loop. The builders read your review in full.",
        authors=loop.builders,
        changes=Changes(this.run, loop.history.base, this.tree),
        title="All changes since the first round began, less new files that git ignores",
        handoffs=lambda reviewer: _handoffs(this, reviewer),
        fingerprint=lambda reviewer: this.fingerprint(reviewer)._replace(tree=this.tree),
        folder=this.folder if is_alone else None,
    )
    try:
        verdict = await review(this.scope, loop.reviewers, submission)
    finally:
        this.write_logs(each.id for each in loop.reviewers)
    if not is_alone:
        this.run.saved.write(loop.review_file(this.n), verdict.feedback)
    return verdict._replace(reason=None) if is_alone and verdict.outcome == "iterate" else verdict


def _handoffs(this: Round, reviewer: Worker) -> Iterator[Handoff]:
    run, builders, earlier = this.run, this.loop.builders, this.last_review
    for builder in builders:
        yield Handoff(
            f"The task of `{builder.id}`", prompt.task_of(run.layout, run.state, builder, _TASKS_LIMIT // len(builders))
        )
    yield from prompt.reports(run.layout, builders)
    if not reviewer.hide_repo and (products := sorted(this.unrecorded().products)):
        title = "Changed files that the diff cannot hold. Read those that matter in the workspace"
        yield Handoff(title, prompt.clip("\n".join(map(one_line, products)), _PRODUCTS_LIMIT))
    if this.gate_output:
        yield Handoff("The gate passed. What it printed", this.gate_output)
    if earlier and earlier.outcome != "lgtm":  # a further approval is worth having only as a fresh opinion
        title = "Your review" if len(this.loop.reviewers) == 1 else "All reviews"
        text = prompt.clip(earlier.entry.body, OWN_WORDS_LIMIT, this.loop.review_file(earlier.n))
        yield Handoff(f"{title} of round {earlier.n}", text)
