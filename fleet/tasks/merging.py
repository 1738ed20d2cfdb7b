"""Merges that honour `common_files` whole: they run the command that makes a file again, such as a lock file."""

import asyncio
import shlex
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from fleet.base.digest import digest
from fleet.base.errors import FleetError
from fleet.base.files import remove
from fleet.base.text import some
from fleet.engine.events import Memo, Pins
from fleet.engine.request import JobRequest
from fleet.engine.run import Run
from fleet.engine.setup import SetupFailed, setup_cache_for
from fleet.repo import patches
from fleet.repo.merges import Conflict, Stale, Tip, TreeMerge, merge_commit, merge_trees
from fleet.repo.messages import message
from fleet.spec.common_files import rule_for
from fleet.spec.plan import CommonFile, Plan, as_written

_OUTPUT_LIMIT = 20_000


async def merge(run: Run, ours: str, theirs: str) -> TreeMerge:
    """Merge two commits into a tree, by the plan's `common_files`. Use it in place of `Repository.merge`.

    - Without `conflicts`, `tree` is finished: the commands have run, and nothing is `stale`.
    - If a command failed, `conflicts` are its files, which have no markers, and `failure` and `output` say why.
    - With any other conflict no command has run, since its inputs may hold markers.

    Once conflicts are mended, pass the mended commit and `stale` to `regenerate`. The same arguments give the same
    tree, after a crash too, and a command that has passed on those files does not run again. Raises Halt.
    """
    repository = run.git.repository
    merged = await asyncio.to_thread(merge_trees, repository, run.plan.common_files, ours, theirs)
    if merged.conflicts or not merged.stale:
        return merged
    commit = await asyncio.to_thread(merge_commit, repository, merged.tree, [ours, theirs], "Merge\n")
    return await regenerate(run, commit, merged.stale)


async def regenerate(run: Run, commit: str, stale: Stale) -> TreeMerge:
    """Run the commands of the stale rules on a commit, in the plan's order. The result is as for `merge`."""
    repository, tree = run.git.repository, await asyncio.to_thread(run.git.repository.tree, commit)
    for rule in (each for each in run.plan.common_files if each in stale):
        made = await _made_again(run, rule, commit, tree)
        if made.failure:
            return made._replace(stale=stale)
        if (tree := made.tree) != await asyncio.to_thread(repository.tree, commit):
            commit = await asyncio.to_thread(merge_commit, repository, tree, [commit], _message(run, frozenset([rule])))
    return TreeMerge(tree, [])


async def finish(run: Run, tip: Tip, names: Sequence[str]) -> str:
    """Return the end of a chain of merges, with one more commit if that leaves files stale. Raises Conflict or Halt.

    `names` are the workers whose work was merged, in that order.
    """
    if not tip.stale:
        return tip.commit
    repository, made = run.git.repository, await regenerate(run, tip.commit, tip.stale)
    if made.failure:
        raise Conflict(names[-1], names[:-1], made)
    if made.tree == await asyncio.to_thread(repository.tree, tip.commit):
        return tip.commit
    return await asyncio.to_thread(merge_commit, repository, made.tree, [tip.commit], _message(run, tip.stale))


def _message(run: Run, stale: Stale) -> str:
    rules = [rule for rule in run.plan.common_files if rule in stale]
    commands = dict.fromkeys(f"Made by `{as_written(rule.command)}`." for rule in rules if rule.command)
    return message(f"Regenerate {some([rule.glob for rule in rules], 3)}", "\n".join(commands), {})


async def _made_again(run: Run, rule: CommonFile, commit: str, tree: str) -> TreeMerge:
    """Return the tree with what the rule's command makes of its files. All merges that give this tree share one job."""
    plan = run.plan
    key = f"regenerate-{digest(tree, rule, plan.setup, plan.access.env)}"
    return await run.shared(key, lambda: _run_once(run, key, rule, commit, tree))


async def _run_once(run: Run, key: str, rule: CommonFile, commit: str, tree: str) -> TreeMerge:
    assert rule.command
    repository, rules = run.git.repository, run.plan.common_files
    subject = f"`{as_written(rule.command)}`, which makes {rule.glob} again,"

    def is_its_file(path: str) -> bool:
        return rule_for(rules, path) == rule

    def failed(why: str, output: str = "") -> TreeMerge:
        paths = list(filter(is_its_file, repository.files(tree)))
        return TreeMerge(repository.hold(tree), paths or [rule.glob], failure=why, output=output)

    if (made := run.state.memos.get(key)) and await asyncio.to_thread(repository.has, made):
        return TreeMerge(made, [])
    try:
        cache = await setup_cache_for(run, run.git.base)  # on the merged tree, set-up would refuse the stale lock file
    except SetupFailed as failure:
        return await asyncio.to_thread(failed, str(failure))
    for n in count(1):  # a job that passed may have lost its patch since, as to `git clean`
        patch = run.layout.artifacts / f"{key}-{n}" / "changes.patch"
        ran = await run.command(f"{key}/run-{n}", _request(run.plan, rule, commit, cache, patch), subject)
        if ran.failure:
            return await asyncio.to_thread(
                failed, ran.failure + run.plan.setup_access.withheld_hint, ran.printed(_OUTPUT_LIMIT)
            )
        if patch.is_file():
            break
        if n > 1 and ran.step and ran.step.launch is run.state.launch:
            return await asyncio.to_thread(failed, f"{subject} left no record of its changes")
    try:
        made = await asyncio.to_thread(patches.apply, repository, run.git.base, tree, patch, is_its_file)
    except FleetError as error:
        return await asyncio.to_thread(failed, f"{subject} made changes that cannot be committed: {error}")
    run.record(Memo(key, await asyncio.to_thread(repository.hold, made)))
    await asyncio.to_thread(remove, patch.parent)
    return TreeMerge(made, [])


def _request(plan: Plan, rule: CommonFile, commit: str, cache: Path | None, patch: Path) -> JobRequest:
    assert rule.command

    def begin() -> str:
        remove(patch.parent)
        patch.parent.mkdir(parents=True)
        return ""

    script = f"{shlex.join(rule.command)} && {patches.recording(commit, rule.glob, patch)}"
    return JobRequest(
        command=("sh", "-c", script),
        title="regenerate",
        begin=begin,
        setup_cache=cache,
        access=plan.installer_access(on_base=False),
        write=(patch.parent,),
        pins=Pins(commit=commit),
    )
