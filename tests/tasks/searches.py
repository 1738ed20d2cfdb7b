"""Autoresearch on the fake host. Each eval prints the file `score`, and each attempt is a function or a score."""

from tests.support.git import make_repository, write

RESULT = "fleet/crew/result"


def plan_search(fake, *attempts, first="1", problem=None, config=None, evaluate=None, files=None, **stop_when):
    if not (fake.root / ".git").exists():
        make_repository(fake.root, {"program.md": "Raise the score.\n", "score": first, **(files or {})})

    def act(job):
        if job.title in ("eval", "holdout"):
            return evaluate(job) if evaluate else (job.cwd / "score").read_text()
        attempt = attempts[min(int(job.env["FLEET_ITERATION"]), len(attempts)) - 1]
        return attempt(job) if callable(attempt) else write(job.cwd, {"score": str(attempt)})

    problem = {"eval_command": "measure", "metric_direction": "maximize", "eval_repeats": 1, **(problem or {})}
    stop_when = {"max_iterations": len(attempts), **stop_when}
    return fake.plan(act, problem=problem, config=config or {}, search={"enabled": False}, stop_when=stop_when)


def edits(message="done", **files):
    def attempt(job):
        write(job.cwd, {name: str(text) for name, text in files.items()})
        return message

    return attempt


def outcomes(fake):
    return [row.outcome for row in fake.status.iterations]


def agents(fake):
    return [job for job in fake.host.jobs if job.title.startswith("experiment")]
