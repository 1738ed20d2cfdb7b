"""The audit's consents, approvals and decisions, from the journal's events."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from fleet.base.errors import FleetError
from fleet.engine.state import State
from fleet.repo.repository import Repository


@dataclass
class Decision:
    """A person's consent, approval or note, or something that fleet decided. All of these are observed."""

    time: float
    kind: str
    who: str
    text: str
    details: list[str] = field(default_factory=list)


def changed_files(repository: Repository | None, parent: str, commit: str) -> list[dict[str, Any]] | None:
    try:
        return [change._asdict() for change in repository.changes(parent, commit)] if repository else None
    except FleetError:
        return None


def decisions_in(event: dict[str, Any], state: State, repository: Repository | None) -> Iterator[Decision]:
    now = event["t"]
    match event["event"]:
        case "launched":
            grants = [*event.get("grants", ()), *(["--no-sandbox"] if event["sandbox"] == "none" else [])]
            agreed = "with these grants:" if grants else "with no grants"
            yield Decision(now, "consent", "you", f"launched a {event['task']} {agreed}", grants)
        case "asks":
            yield Decision(now, "approval", event["id"], event["reason"])
        case "approved":
            yield Decision(now, "approval", "you", f"approved {event['id']}")
        case "note":
            yield Decision(now, "note", "you", event["text"])
        case "relaunch":
            yield Decision(now, "relaunch", "you", f"relaunched {', '.join(event['ids'])}")
        case "worker" if event["status"] in ("DONE", "FAILED", "SKIPPED", "KILLED"):
            yield Decision(now, "worker", event["id"], _because(event["status"], event.get("reason")))
        case "iteration":
            noun = "round" if state.launch["type"] == "iterative" else "attempt"
            outcome = event["outcome"] + ("" if event["metric"] is None else f" {event['metric']:.8g}")
            files = changed_files(repository, f"{event['commit']}^", event["commit"]) if event["files"] else None
            details = [describe_file(file) for file in files or ()]
            yield Decision(now, noun, "fleet", _because(f"{noun} {event['n']}: {outcome}", event["reason"]), details)
        case "landing":
            for name, why in event["left_out"].items():
                yield Decision(now, "merge", name, _because("left out" if why else "landed", why))
        case "stopped":
            yield Decision(now, "stop", "fleet", _because(event["status"], event["reason"]))


def describe_file(file: dict[str, Any]) -> str:
    return f"{file['status']} {file['path']}  +{file['added']} -{file['deleted']}"


def _because(what: str, why: str | None) -> str:
    return f"{what} ({why})" if why else what
