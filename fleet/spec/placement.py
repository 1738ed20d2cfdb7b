"""Fleet-wide keys that this kind of fleet needs, and ones that would do nothing in it."""

from fleet.spec.context import Context, refuse_keys
from fleet.spec.problems import quoted
from fleet.spec.sections import Sections

_ONLY_FOR = {
    "max_iterations": ("iterative", "autoresearch"),
    "max_seconds": ("iterative", "autoresearch"),
    "reviewer_lgtm_count": ("iterative",),
    "target_metric": ("autoresearch",),
    "max_plateau": ("autoresearch",),
}


def check_placement(file: Sections, context: Context) -> None:
    _check_sections(file, context)
    _check_loop_keys(file, context)
    _check_worktree_keys(file, context)


def _check_sections(file: Sections, context: Context) -> None:
    refuse = context.findings.refuse
    if context.type == "autoresearch":
        if "problem" not in file.present:
            refuse("problem", "an autoresearch fleet needs a problem", 'add "problem": {"eval_command": ...}')
        if file.workers:
            refuse("workers", "an autoresearch fleet makes its own workers", "put their settings in config")
        return
    if not file.workers:
        context.findings.drop("workers", "the fleet has no workers", 'add "workers": [{"id": ..., "task": ...}]')
    for key in sorted(file.present & {"problem", "search"}):
        refuse(
            key,
            f"this does nothing in a fleet of type {context.type}",
            'remove it, or set "type": "autoresearch"',
        )


def _check_loop_keys(file: Sections, context: Context) -> None:
    why = f"in a fleet of type {context.type}"
    for key, types in _ONLY_FOR.items():
        if context.type not in types:
            fix = f"remove it; it is for {' and '.join(types)} fleets"
            refuse_keys(file.stop_when, (key,), "stop_when", why, fix, context.findings)
            refuse_keys(file.config, (key,), "config", why, fix, context.findings)
    rounds = file.stop_when.max_iterations or file.config.max_iterations or 10
    if context.type == "iterative" and file.stop_when.reviewer_lgtm_count > rounds:
        context.findings.warn("stop_when.reviewer_lgtm_count", f"{rounds} rounds cannot give so many approvals")


def _check_worktree_keys(file: Sections, context: Context) -> None:
    config, findings = file.config, context.findings
    if context.type == "autoresearch":
        refuse_keys(config, ("gate",), "config", "in autoresearch", "use problem.check_command", findings)
    if not context.in_worktrees:
        why, fix = "in a fleet that runs in place", 'set "repo" to run in worktrees, or remove it'
        refuse_keys(file.top, ("base",), "", why, fix, findings)
        refuse_keys(config, ("setup", "setup_inputs", "copy_"), "config", why, fix, findings)
        if context.type != "iterative":
            refuse_keys(config, ("gate",), "config", why, f'use "check" on a worker, {fix}', findings)
        return
    if not config.setup and "config.setup" not in findings.unread:
        refuse_keys(config, ("setup_inputs",), "config", "without setup", "add setup, or remove it", findings)
    if (base := file.top.base) and (base.startswith("-") or not base.isprintable()):
        findings.refuse("base", f"{quoted(base)} cannot name a commit", "write a branch, a tag or a hash")
