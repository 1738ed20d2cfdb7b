"""Random valid plans that nest every way of growing and choosing, with agents and a user to play them.

What a job does depends only on the seed, its worker, and how many jobs that worker has had. So a fleet that repeats
or skips a job comes to another end.
"""

import json
import random
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from fleet.engine.events import Approved, Note, Picked
from tests.support.fake_host import Ends
from tests.support.git import git, make_repository, write

RESULT = "fleet/crew/result"
_STAMP = re.compile(r"stamp[0-9a-f]{8}")
_SCHEMA = {"properties": {"go": {"type": "boolean"}}}
_MOST_LAUNCHES = 50


@dataclass
class Attempt:
    """What is true of one attempt's work, whatever fleet believes. Its stamp is in each file that it changed."""

    worker: str
    passes_check: bool
    breaks_gate: bool
    is_sound: bool  # it succeeded, and its answer is usable
    approvals: set[str] = field(default_factory=set)


def random_items(dice):
    ids = dice.sample("abc", dice.choice([0, 1, 2, 2, 3]))
    return [
        {"id": id, "task": dice.choice("xxxy"), "file": dice.choice([id, id, "both"])}
        | ({"after": [dice.choice(ids[:n])]} if n and dice.random() < 0.3 else {})
        for n, id in enumerate(ids)
    ]


def _random_for_each(dice, earlier):
    forms = [None] * 4 + [{"checklist": "TODO.md"}, random_items(dice) or ["p", "q"]]
    forms += [{"from": dice.choice(earlier)["id"], "key": "items", "max": 3}] * 4 if earlier else []
    return dice.choice(forms)


def _random_worker(dice, earlier, in_worktrees):
    def maybe(chance, **keys):
        return keys if dice.random() < chance else {}

    id, edits = f"w{len(earlier)}", dice.random() < (0.75 if in_worktrees else 0.2)
    worker = {"id": id, "type": "code-run" if edits else "read-only", "task": f"Be {id}."}
    worker["depends_on"] = [each["id"] for each in earlier if dice.random() < 0.3]
    targets = [f"{id}/"]
    if for_each := _random_for_each(dice, earlier):
        worker |= {"for_each": for_each, "task": f"Be {id} for {{item}}.", **maybe(0.4, in_order=dice.random() < 0.7)}
        has_objects = "from" in for_each or (isinstance(for_each, list) and for_each != ["p", "q"])
        targets = [f"{id}/{{item.file}}"] if has_objects else targets
        if isinstance(for_each, list):  # fleet orders only the items that are listed at run time
            files = [each["file"] if has_objects else "own" for each in for_each]
            worker |= {"in_order": True} if len(set(files)) < len(files) else {}
    if edits and in_worktrees:
        worker["target_files"] = targets
    if (single := [each for each in earlier if "for_each" not in each]) and dice.random() < 0.3:
        (source := dice.choice(single))["output_schema"] = _SCHEMA
        worker["when"] = {"from": source["id"], "key": "go", "is": dice.random() < 0.8}
    if in_worktrees or not edits:
        worker |= maybe(0.3, optional=True) | maybe(0.35, review=["Right?", "Neat?"][: dice.choice([1, 1, 2])])
        worker |= maybe(0.3, candidates=dice.choice([2, 2, 3]), **maybe(0.5, judge="Choose."))
    worker |= maybe(0.15, needs_approval=True) | maybe(0.35, check="check") | maybe(0.3, retries=1)
    if worker.keys() & {"check", "review", "target_files"}:
        worker |= maybe(0.5, revisions=dice.randint(0, 2))
    return worker | maybe(0.2, task=worker["task"] + " {input.goal}")


def random_plan(dice):
    """Return a plan, less its `repo`, and whether it needs one."""
    in_worktrees, workers = dice.random() < 0.4, []
    for _ in range(dice.randint(2, 4)):
        workers.append(_random_worker(dice, workers, in_worktrees))
    workers[0]["task"] += " {input.goal}"
    plan = {"workers": workers, "inputs": {"goal": {"default": "first"}}}
    plan["config"] = {"max_budget_usd": 1, "max_concurrent": dice.randint(1, 4), "retries": dice.choice([0, 0, 1])}
    if in_worktrees and any("target_files" in each for each in workers):
        plan["config"] |= {"gate": "gate"} if dice.random() < 0.5 else {}
        if dice.random() < 0.4:
            plan["final_review"] = ["Whole?", "Safe?"][: dice.randint(1, 2)]
            plan["config"]["final_revisions"] = dice.randint(0, 2)
    return plan, in_worktrees


class Play:
    """A fleet with a random plan. `trouble` is how often a job goes wrong. `wasteful` agents spend their caps."""

    def __init__(self, fake, seed, trouble=0.12, wasteful=False):
        self.fake, self.attempts = fake, {}
        self._seed, self._trouble, self._wasteful = seed, trouble, wasteful
        self._jobs, self._latest, self._questions = Counter(), {}, 0
        self.plan, in_worktrees = random_plan(random.Random(seed))
        self.repo = make_repository(fake.root.parent / "repo") if in_worktrees else None
        write(fake.root, {"TODO.md": "- [ ] one\n- [x] old\n- [ ] two\n"})
        self.write_plan()

    def write_plan(self):
        self.fake.plan(self._act, **self.plan, **({"repo": str(self.repo)} if self.repo else {}))

    def to_the_end(self, *events, crashes=()):
        """Run the fleet, and answer whatever it asks. Each of the first launches crashes at its entry in `crashes`."""
        crashes = iter(crashes)
        for _ in range(_MOST_LAUNCHES):
            crash_at = next(crashes, None)
            stop = self.fake.steer(*events, crash_at=crash_at) if events else self.fake.run(crash_at)
            self.assert_only_good_work_has_landed()
            if not stop:
                self._cut_the_journal(crash_at % 4)
            if stop and stop.status != "paused":
                return stop
            events = self._answers(stop) if stop else ()
        raise AssertionError("the fleet never ends")

    def stamps_on_the_result(self):
        found = self.repo and git(self.repo, "grep", "-h", "stamp", RESULT, "--", check=False)
        return set(_STAMP.findall(found or ""))

    def assert_only_good_work_has_landed(self):
        """Once a launch has built the result branch, that must also be the work of today's winners alone."""
        state = self.fake.state
        for attempt in map(self.attempts.get, self.stamps_on_the_result()):
            assert attempt.is_sound and attempt.passes_check, attempt
            assert not (attempt.breaks_gate and "gate" in self.plan["config"]), attempt
            assert attempt.approvals or not self._entry(attempt.worker).get("review") or not state.landed, attempt
            if state.landed and attempt.worker != "final-fix":
                author = state.roster[attempt.worker]
                owner = author.parent if author.role == "candidate" else author.id
                reviewers = {id for id, each in state.roster.items() if (each.role, each.parent) == ("reviewer", owner)}
                assert state.worker(owner).status == "DONE" and attempt.approvals >= reviewers, attempt
                assert owner == author.id or state.choices[owner].winner == author.id, attempt

    def _cut_the_journal(self, lost):
        """As a power cut can."""
        lines = self.fake.layout.journal.read_bytes().splitlines(keepends=True)
        self.fake.layout.journal.write_bytes(b"".join(lines[: len(lines) - lost]))

    def _answers(self, stop):
        state = self.fake.state
        if approvals := [Approved(id, each.asks) for id, each in state.workers.items() if each.asks]:
            return approvals
        self._questions += 1
        dice = random.Random(f"{self._seed} answer {self._questions}")
        waiting = sorted(id for id, each in state.workers.items() if each.needs_person)
        assert waiting or "final review" in stop.reason, f"it is paused, but asks nothing: {stop}"
        undecided = [state.choices[id] for id in waiting if id in state.choices and not state.choices[id].winner]
        if undecided and dice.random() < 0.5:
            return [Picked(undecided[0].id, dice.choice([each.id for each in undecided[0].entrants if each.letter]))]
        return [Note("Go on.")]

    def _entry(self, id):
        return next((each for each in self.plan["workers"] if each["id"] == id.partition("-")[0]), {})

    def _act(self, job):
        if job.command:
            return None if self._passes(job) else Ends("no", "failed")
        self._jobs[job.title] += 1
        dice = random.Random(f"{self._seed} {job.title} {self._jobs[job.title]}")
        cause = dice.choice(["failed", "failed", "rate_limit"]) if dice.random() < self._trouble / 2 else "ok"
        if "FLEET_CANDIDATES" in job.env:
            message = self._judge(job, dice)
        elif "FLEET_DIFF" in job.env:
            message = self._review(job, dice, cause)
        else:
            message = self._work(job, dice, cause)
        cost = job.cap if self._wasteful and cause != "rate_limit" else job.cap / dice.choice([2, 4, 8])
        return Ends(message, cause, cost, session="s")

    def _passes(self, job):
        if job.command == "check":
            return self._latest[job.title].passes_check
        texts = (path.read_text() for path in job.cwd.glob("[wf]*/*"))
        return not any(self.attempts[stamp].breaks_gate for text in texts for stamp in _STAMP.findall(text))

    def _work(self, job, dice, cause):
        entry, stamp = self._entry(job.title), f"stamp{dice.getrandbits(32):08x}"
        is_source = f'"from": "{entry.get("id")}"' in json.dumps(self.plan)
        is_garbled = is_source and dice.random() < self._trouble / 2
        self._latest[job.title] = self.attempts[stamp] = Attempt(
            job.title,
            passes_check=not ("check" in entry and dice.random() < 2 * self._trouble),
            breaks_gate=dice.random() < self._trouble / 2,
            is_sound=cause == "ok" and not is_garbled,
        )
        if "target_files" in entry or not entry:
            path = job.cwd / job.title.partition("-")[0] / job.env.get("FLEET_ITEM_FILE", "own")
            stamps = path.read_text().split() if path.exists() else []
            others = [each for each in stamps if self.attempts[each].worker != job.title]
            write(job.cwd, {path: "".join(f"{each}\n" for each in (*others, stamp))})
        if job.env.get("FLEET_ITEM"):  # items mostly agree, or their joined lists would always be too long
            dice = dice if dice.random() < 0.2 else random.Random(self._seed)
        return "Prose." if is_garbled else json.dumps({"go": dice.random() < 0.8, "items": random_items(dice)})

    def _review(self, job, dice, cause):
        objections = ["iterate"] * 4 + ["unclear"] * 2 + ([] if self._wasteful else ["escalate"])
        verdict = dice.choice(objections) if dice.random() < 2.5 * self._trouble else "lgtm"
        if self._wasteful:  # unclear twice would need a note, and what follows that is the user's choice
            verdict = verdict.replace("unclear", "iterate") if "/_again/" in job.key else "unclear"
        if verdict == "lgtm" and cause == "ok":
            for stamp in re.findall(r"(?m)^\+(stamp\w+)", Path(job.env["FLEET_DIFF"]).read_text()):
                self.attempts[stamp].approvals.add(job.title)
        return f"verdict: {verdict}"

    def _judge(self, job, dice):
        """It chooses by content, since the letters differ from run to run."""
        diffs = Path(job.env["FLEET_CANDIDATES"]).glob("*.diff")
        letters = sorted((path.read_text(), path.with_suffix(".md").read_text(), path.stem) for path in diffs)
        if self._wasteful and "/_again/" not in job.key:
            return "Hard to say."
        if not self._wasteful and dice.random() < 2 * self._trouble:
            return dice.choice(["winner: none", "winner: none", "Hard to say."])
        return f"winner: {dice.choice(letters)[-1]}"
