"""Named metrics, constraints and kept artifacts, in the real sandbox."""

import os

from tests.support.git import git, make_repository, write
from tests.support.loops import outcomes, research

EVAL = r"""read speed rss < score
cd "$FLEET_ARTIFACTS" && echo "$speed" > model && ln -s "$SIGNALS" link && chmod 500 .
echo METRIC speed=99 >&2
printf 'training 50%%\r\033[32mtrained\033[0m\n{\n  "speed": %s,\n  "memory": {"rss": %s}\n}\n' "$speed" "$rss"
"""


def test_a_gain_within_its_limits_is_kept_with_its_files_then_shipped_and_reset(fleet):
    files = {"program.md": "Go.\n", "score": "1 14\n", "eval.sh": EVAL, "artifacts/mine": "mine\n"}
    make_repository(fleet.root, files)
    write(fleet.signals, {"outside": "stays"})
    problem = {
        "eval_command": "sh eval.sh",
        "holdout_command": 'touch "$FLEET_ARTIFACTS/answers"; echo METRIC speed=7',
        "mutable_files": "score",
        "metric": "speed",
        "constraints": {"memory.rss": {"max": "105%"}},
        "keep_artifacts": "best",
    }
    research(fleet, ["echo 9 214 > score", "echo 2 14.5 > score"], files={}, problem=problem).run()

    status, artifacts = fleet.status(), fleet.root / "artifacts"
    assert outcomes(status) == ["baseline", "discard", "keep"]
    assert "memory.rss is 214, and must be at most 14.7" in status["iterations"][1]["reason"]
    assert status["iterations"][2]["metrics"] == {"speed": 2, "memory.rss": 14.5}
    assert sorted(os.listdir(artifacts)) == ["2", "mine"] and (artifacts / "2/model").read_text() == "2\n"
    assert sorted(os.listdir(artifacts / "2")) == [".gitignore", "model"]  # no link that leads out
    assert "artifacts" not in git(fleet.root, "status", "--porcelain")

    assert "memory.rss 14.5, not checked against the constraints" in " ".join(fleet("ship", "--yes").text.split())
    assert sorted(os.listdir(artifacts)) == ["2", "mine"] and not list((fleet.root / ".fleet").rglob("model"))

    fleet("reset", "--hard", "--yes")
    assert os.listdir(artifacts) == ["mine"] and (fleet.signals / "outside").exists()
