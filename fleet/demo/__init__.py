"""`fleet demo`: a tiny fleet of each type. Each folder here is one, and scripted.sh stands in for its agents."""

import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from fleet.repo.git import NO_USER_CONFIG, Git

FLEET_CAP = 0.75  # dollars, with real agents
_ATTEMPT_CAP = 0.25
_HERE = Path(__file__).parent


class Demo(NamedTuple):
    type: str  # also the name of the folder with its files
    task: str
    shows: str  # what happens with the scripted workers
    then: tuple[tuple[str, ...], ...] = ()  # commands that follow its run, each without the fleet's folder


DEMOS = (
    Demo(
        "dag",
        "add up two regions' sales side by side, then report on both",
        "The report started only when both sums were done, and was handed their answers.",
    ),
    Demo(
        "worktree",
        "have a planner list translations and two agents compete, then correct one worker and ship",
        "The planner's list became two workers, and a failed check sent one back. A judge chose a README. "
        "After the correction, only that worker ran again.",
        (("tell", "translate-french", "Make it informal."), ("wait",), ("ship",)),
    ),
    Demo(
        "iterative",
        "fix a script, in rounds, until the tests pass and a reviewer approves",
        "The gate turned back round 1, the reviewer asked for more in round 2, and approved round 3.",
    ),
    Demo(
        "autoresearch",
        "shorten a round trip, keeping only what fleet measures as better",
        "Two gains were kept. A false claim of a record was discarded, and an edit to the scorer was rejected.",
    ),
)


def write_demo(demo: Demo, folder: Path, provider: str | None, model: str | None) -> Path:
    """Write a demo's fleet in `folder`, and return its root. With a `provider`, it uses real agents."""
    root = folder / demo.type
    for source in (_HERE / demo.type).rglob("*"):
        if source.is_file():  # contents only: an installation may be read-only
            target = root / source.relative_to(_HERE / demo.type)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
    config: dict[str, Any]
    if provider:
        config = {"provider": provider, "max_budget_fleet": FLEET_CAP, "max_budget_usd": _ATTEMPT_CAP}
        config |= {"timeout_seconds": 300, **({"model": model} if model else {})}
    else:
        config = {"provider": "command", "command": 'sh "$FLEET_ROOT/shared/scripted.sh"'}
        (root / "shared").mkdir(exist_ok=True)
        shutil.copyfile(_HERE / "scripted.sh", root / "shared/scripted.sh")
    plan = json.loads((root / "fleet.json").read_bytes())
    plan["config"] |= config
    (root / "fleet.json").write_text(json.dumps(plan, indent=2) + "\n")
    if (root / "project").is_dir():
        git = Git(root / "project", NO_USER_CONFIG, {"user.name": "fleet demo", "user.email": "demo@example.invalid"})
        git("init", "--quiet", "--initial-branch=main")
        git("add", "--all")
        git("commit", "--quiet", "--message", "Start")
    return root
