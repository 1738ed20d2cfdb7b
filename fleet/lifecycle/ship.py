"""Before and after a ship's jobs: what is shipped onto what, whether it is finished, and the commits that result."""

from collections.abc import Iterator

from fleet.base.digest import digest
from fleet.base.errors import FleetError
from fleet.base.text import one_line, some
from fleet.engine.events import Combined, Shipped
from fleet.engine.state import State
from fleet.repo import rewrite
from fleet.repo.git import GitError
from fleet.repo.refs import Refs
from fleet.repo.repository import CommitInfo, Repository
from fleet.repo.rewrite import Description, Piece, together
from fleet.repo.taken import Offer, last_taken, still_wanted
from fleet.spec.growth import grown
from fleet.spec.plan import UNTRUSTED_TRAILER, Plan, Worker
from fleet.tasks.fingerprints import lacks_approval, last_attempt, out_of_date
from fleet.tasks.search.record import Body
from fleet.tasks.ship import ShipRequest
from fleet.tasks.sources import author_of


def target(repository: Repository, state: State, asked: str | None) -> tuple[str, str]:
    """Return the commit to ship onto, and its name. By default that is the branch that the base came from."""
    name = asked if asked is not None else state.launch.base_name or "HEAD"
    for short in (name.removeprefix("refs/heads/"), name.removeprefix("heads/")):  # a tag of that name must not win
        if repository.is_branch(short) and (branch := repository.resolve(f"refs/heads/{short}")):
            return branch, short
    if not (commit := repository.resolve(name)):
        what = "--onto is" if asked is not None else "The base came from"
        raise FleetError(f"{what} {one_line(name)!r}, which is no commit in {repository.top}. Name one with --onto.")
    if name != "HEAD" and (asked or repository.resolve(f"refs/remotes/{name.removeprefix('refs/remotes/')}")):
        return commit, name
    head = repository.resolve("HEAD")
    if not (head and (asked or repository.is_ancestor(state.launch.base, head))):
        raise FleetError("The base came from no branch, and your checkout does not hold it. Name a branch with --onto.")
    return head, repository.current_branch()


def ship_request(
    plan: Plan, state: State, repository: Repository, result: str, onto: tuple[str, str], *, resolve: bool
) -> ShipRequest:
    """Return what the task needs to know."""
    plan = grown(plan, state.items)
    workers = [each for each in plan.nodes if not (each.listing or each.hide_repo or each.id in plan.reviewers)]
    if not plan.is_loop:
        workers = [
            each for each in workers if state.worker(each.id).status == "DONE" and not state.left_out.get(each.id)
        ]
    authors = [each for each in workers if each.branch or plan.is_loop]
    checked = [author_of(plan, state, each) for each in workers if each.check]
    since, replaced = state.launch.base, Refs(repository, plan.name, plan.root).replaced(plan.result_branch)
    offers = [Offer(each.result, each.onto, each.commit) for each in reversed(state.shipped)]
    if taken := last_taken(repository, [*offers, *(Offer(each, since, each) for each in (result, *replaced))], onto[0]):
        names = [name for each in authors for name in (each.id, *each.candidates)]
        names += [plan.final_review.fixer] if plan.final_review else []
        since = still_wanted(repository, since, taken, result, names)
    return ShipRequest(result, since, *onto, authors, checked, resolve)


def why_incomplete(plan: Plan, state: State) -> str | None:
    """Return why the result is not all that the plan asks for, or lacks an approval. None if it is and has."""
    stop = state.outcome
    assert stop
    if stop.status != "completed":
        return f"the run {'failed' if stop.status == 'failed' else 'was killed'}: {stop.reason or stop.stop_reason}"
    if plan.is_loop:
        return None
    whole = grown(plan, state.items)
    final = [whole.workers[id] for id in plan.final_review.reviewers] if plan.final_review else []

    def is_unfinished(worker: Worker) -> bool:
        record, step = state.worker(worker.id), last_attempt(whole, state, worker)
        is_unapproved = record.status == "DONE" and step and lacks_approval(whole, state, worker, step)
        return bool(is_unapproved) or not record.is_settled

    if pending := [*out_of_date(plan, state), *(each.id for each in (*whole.nodes, *final) if is_unfinished(each))]:
        return f"the plan has changed, and `fleet run` has yet to finish {some(list(dict.fromkeys(pending)))}"
    return None


class ShipCommits:
    """The commits that a ship publishes."""

    def __init__(self, plan: Plan, state: State, repository: Repository, request: ShipRequest) -> None:
        self._state, self._repository, self._request = state, repository, request
        self._is_review_loop, self._rules = bool(plan.reviewers), plan.common_files
        entries = repository.log([request.result], [request.since, request.onto], all_parents=True)
        # A worker may have been labelled since it made its commit.
        self._labels = {each.id: each.untrusted for each in request.authors if each.untrusted}
        self._taken_subjects = {
            each.subject for each in repository.log([request.since], [state.launch.base], all_parents=True)
        }
        changes = [each for each in entries if len(each.parents) == 1 and each.tree != repository.tree(each.parents[0])]
        self._pieces = [Piece(each.commit, self._describe(each)) for each in changes]
        merges = (each for each in entries if len(each.parents) > 1 and "Fleet-Worker" in each.trailers)
        self._resolutions = list(map(Description.of, merges))

    def whole(self, combined: Combined | None = None) -> Description:
        """Describe all of the work as one change."""
        parts = [piece.description for piece in self._pieces] or [Description("Apply the fleet's latest changes")]
        tasks = {f"Fleet-Worker: {id}" for each in self._request.authors for id in (each.id, *each.candidates)}
        main = parts[:1] if self._is_review_loop else [each for each in parts if tasks.intersection(each.footers)]
        subject = together(main or parts).subject  # later rounds, `final-fix` and a new lock file only mend
        own = [each for each in parts if any(line.startswith("Fleet-") for line in each.footers)]  # no command's
        return together([*(own or parts), *self._mends(combined)], subject)

    def build(self, combined: Combined, *, squash: bool) -> Shipped:
        """Commit the combined files on top of `onto`, signed if the user's git signs. The same inputs give the same."""
        assert combined.commit
        request, repository, tree = self._request, self._repository, self._repository.tree(combined.commit)
        date = repository.date(combined.commit)
        if squash or self._is_review_loop or not self._pieces:  # a loop's earlier rounds were turned down
            steps = [(tree, self.whole(combined))]
        else:
            parts = self._mends(combined)
            mends = together(parts) if parts else None
            steps = rewrite.replay(repository, self._rules, self._pieces, mends, request.onto, tree)
        tip = request.onto
        for files, description in steps:
            tip = repository.commit(files, [tip], description.text, date)
        shipped = Shipped(request.result, request.onto, request.onto_name, tip, tip, None)
        return self._signed(shipped) if repository.signs else shipped

    def _signed(self, shipped: Shipped) -> Shipped:
        """Sign the commits, unless that was done before: a second signature may differ from the first."""
        repository = self._repository
        signer = digest([item for item in repository.config.items() if item[0].startswith(("gpg.", "user."))])
        same = (each.commit for each in self._state.shipped if (each.unsigned, each.signer) == (shipped.commit, signer))
        try:
            commit = next(filter(repository.has, same), None) or rewrite.signed(
                repository, shipped.onto, shipped.commit
            )
        except GitError as error:
            raise FleetError(
                f"Your git signs commits, but it could not sign these, so nothing was shipped: {error}\n"
                "Make `git commit -S` work, then run this again. No test or worker will run twice."
            ) from None
        return shipped._replace(commit=commit, signer=signer)

    def _mends(self, combined: Combined | None) -> list[Description]:
        """Describe what resolvers did, for the result's own merges and for this ship."""
        own = [self._repository.info(combined.resolution)] if combined and combined.resolution else []
        return [*self._resolutions, *map(Description.of, own)]

    def _describe(self, commit: CommitInfo) -> Description:
        """Describe a commit. A loop's own hold a verdict, so theirs come from the attempts that did the work."""
        own, worker = self._titled(commit), commit.trailers.get("Fleet-Worker", "")
        if commit.subject in self._taken_subjects:  # the user has that work, so this is what they asked for since
            owner = self._state.roster[worker].parent if worker in self._state.roster else None
            for text in self._state.messages_for(worker, owner or worker)[-1:]:
                own = own._replace(subject=one_line(text.partition("\n")[0], 100))
        if "Fleet-Iteration" not in commit.trailers:
            return self._labelled(own, [worker])
        attempts = list(self._attempts(int(commit.trailers["Fleet-Iteration"])))
        if self._is_review_loop:  # without a journal, the task must do
            task = next((text for each in self._request.authors if (text := (each.task or each.prompt).strip())), "")
            attempts = attempts or [Description(one_line(task.partition("\n")[0], 100) or "Apply the builders' work")]
            work = together(attempts)
        else:
            told = Body.of(commit).message
            work = together(attempts or [own._replace(body=told)], commit.subject)
            report = work.body.partition("\n")[2] if commit.subject in work.body.partition("\n")[0] else work.body
            work = work._replace(body=f"{report}\n\nMeasured as {commit.trailers.get('Fleet-Reason')}.")
        verdicts = [line for line in own.footers if line.startswith("Fleet-")]  # the rest are a reviewer's words
        return self._labelled(work._replace(footers=[*work.footers, *verdicts]), list(self._labels))

    def _attempts(self, n: int) -> Iterator[Description]:
        """Describe each worker's last attempt in an iteration, if it changed a file."""
        last = {step.worker: step for step in self._state.loop.steps.get(n, ()) if step.worker}
        for step in last.values():
            if step.commit and step.commit != step.pins.parent and self._repository.has(step.commit):
                yield self._titled(self._repository.info(step.commit))

    def _titled(self, commit: CommitInfo) -> Description:
        """Describe a worker's commit. That of a program with no task and no output is titled by its files."""
        description = Description.of(commit)
        if commit.subject != f"Work of {commit.trailers.get('Fleet-Worker')}":
            return description
        paths = [change.path for change in self._repository.changes(commit.parents[0], commit.commit)]
        return description._replace(subject=f"Change {some(paths, 3, 40)}")

    def _labelled(self, description: Description, workers: list[str]) -> Description:
        label = next((self._labels[id] for id in workers if id in self._labels), None)
        if description.labels or not label:
            return description
        return description._replace(footers=[*description.footers, f"{UNTRUSTED_TRAILER}: {one_line(label, 1000)}"])
