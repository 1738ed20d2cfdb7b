"""`config.common_files`: the files that every editing worker may change, and how their changes combine."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from fleet.agents.types import TYPES
from fleet.spec import globs
from fleet.spec.context import Context
from fleet.spec.diagnostics import quoted
from fleet.spec.items import placeholders_in
from fleet.spec.paths import checked_globs
from fleet.spec.plan import CommonFile, Worker, as_written

_PLACE = "config.common_files"
_TOKEN = re.compile(r"\\.|(?<![^/])\*\*(?:/|$)|\*+|.", re.DOTALL)
# What a wildcard may stand for, at its shortest and at its longest, in a character that no glob names.
_SAMPLES = {"?": ("\1",), "*": ("", "\1" * 9), "**": ("\1" * 9, "\1/" * 9 + "\1"), "**/": ("", "\1/" * 9)}
_MOST_WILDCARDS = 8


def build_rules(workers: Mapping[str, Worker], context: Context) -> tuple[CommonFile, ...]:
    """Return the plan's rules, in the order in which they are written. Refuses those that would do nothing."""
    diagnostics, rules = context.diagnostics, list[CommonFile]()
    for written, how in context.config.common_files.items():
        for glob in checked_globs([written], context.glob_root, _PLACE, diagnostics):
            if placeholders_in(glob):
                diagnostics.refuse(_PLACE, f"{quoted(glob)} has a placeholder, which is not filled in here", "use *")
                continue
            rule = CommonFile(glob, how) if isinstance(how, str) else CommonFile(glob, "command", how.command)
            if is_common([each for each in rules if (each.how, each.command) != (rule.how, rule.command)], glob):
                message = f"{quoted(glob)} does nothing, since a file goes by the first glob that matches it"
                diagnostics.refuse(_PLACE, message, "put it before the wider glob, or remove it")
            rules.append(rule)
    if rules and (idle := _why_idle(rules, workers, context)):
        diagnostics.refuse(_PLACE, f"this does nothing {idle[0]}", idle[1])
    return tuple(rules)


def with_common_files(workers: Mapping[str, Worker], rules: Sequence[CommonFile]) -> dict[str, Worker]:
    """Add the common files to the `target_files` of each worker that is held to some."""
    common = [rule.glob for rule in rules]
    return {
        id: replace(worker, target_files=tuple(dict.fromkeys((*worker.target_files, *common))))
        if common and worker.target_files and "**" not in worker.target_files
        else worker
        for id, worker in workers.items()
    }


def rule_for(rules: Iterable[CommonFile], path: str) -> CommonFile | None:
    """Return the first rule whose glob matches a file."""
    return next((rule for rule in rules if _matcher(rule.glob)(path)), None)


def how_it_combines(rule: CommonFile) -> str:
    """Say what a merge does with a rule's files, for a person or an agent."""
    if rule.command:
        return f"made again by `{as_written(rule.command)}` when changes to it are merged"
    return "a merge keeps the lines of both sides" if rule.how == "union" else "merged as any file is"


def exclusive(rules: Sequence[CommonFile], targets: Iterable[str]) -> list[str]:
    """Return the globs to which the overlap rule applies: those that can match a file which is not common."""
    if not rules:
        return list(targets)
    return [simple for target in targets for simple in globs.alternatives(target) if not is_common(rules, simple)]


def is_common(rules: Sequence[CommonFile], glob: str) -> bool:
    """Whether a glob matches only common files. In doubt, it does not."""
    return bool(rules) and all(any(_covers(rule.glob, simple) for rule in rules) for simple in globs.alternatives(glob))


def _why_idle(rules: Sequence[CommonFile], workers: Mapping[str, Worker], context: Context) -> tuple[str, str] | None:
    """Return why the key would do nothing in this plan, and the fix."""
    if context.type == "autoresearch":
        return "in autoresearch", "use problem.mutable_files"
    if not context.in_worktrees:
        return "in a fleet that runs in place", 'set "repo" to run in worktrees, or remove it'
    if context.diagnostics.problems:  # a worker may have been dropped
        return None
    if not any(TYPES[worker.type].writes_workspace for worker in workers.values()):
        return "while no worker edits", "remove it"
    if all(rule.how == "merge" for rule in rules) and not any(worker.target_files for worker in workers.values()):
        return "while no worker has target_files", 'remove it, or give a glob "union" or a command'
    return None


@lru_cache(maxsize=4096)
def _covers(wide: str, simple: str) -> bool:
    """Whether `wide` matches all that a glob without braces does, judged by the extremes of each wildcard."""
    if (path := globs.literal(simple)) is not None:
        return _matcher(wide)(path)
    if simple in globs.alternatives(wide):
        return True
    tokens = _TOKEN.findall(simple)
    choices = [_SAMPLES.get(token) or (_SAMPLES["*"] if token[0] == "*" else (token[-1],)) for token in tokens]
    if "[" in tokens or "[" in wide or sum(len(each) > 1 for each in choices) > _MOST_WILDCARDS:
        return False
    samples = ("".join(parts) for parts in itertools.product(*choices))
    return all(_matcher(wide)(sample) for sample in samples if all(sample.split("/")))


@lru_cache(maxsize=4096)
def _matcher(glob: str) -> Callable[[str], bool]:
    return globs.matcher([glob])
