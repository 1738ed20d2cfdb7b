"""Fleets written straight into a journal, for views of states that would take long to reach by running."""

import json

from fleet.agents.provider import Request
from fleet.base.layout import Layout
from fleet.engine import events
from fleet.engine.halt import Stop
from fleet.engine.journal import Journal
from fleet.runner.job import End, Job, JobFolder
from fleet.sandbox.rights import Rights

HOSTILE = (
    "[bold red]markup[/] [@click=app.quit]x[/] \x1b[2J\x1b]0;title\x07 \u202egnirts <img src=x onerror=alert(1)>"
    " </pre></details><script>alert(1)</script> ![i](http://x.test/i.png) [l](http://x.test) @octocat a|b\\|c ``` `"
    "\n```\n# heading\n| x |"
)


class Written:
    def __init__(self, root, ids, *, type="dag", sandbox="bwrap", budget=None, untrusted=(), needs=None, **launch):
        self.layout = Layout(root)
        self.journal = Journal(self.layout.journal)
        self.add = self.journal.append
        labels, needs = dict.fromkeys(untrusted, "reads the web"), needs or {}
        workers = [
            events.WorkerOutline(id, "code-run", "claude", "sonnet", None, labels.get(id), needs.get(id, []))
            for id in ids
        ]
        plan = {"budget": budget, "direction": "minimize", "workers": workers, **launch}
        self.add(events.Launched("crew", type, again=True, sandbox=sandbox, **plan))

    def start(self, id, *entries, scope="work"):
        """`entries` are (kind, text) pairs for its log. Returns the job's key."""
        key = self.journal.state.next_key(f"{scope}/{id}")
        folder = JobFolder(self.layout.job(key))
        folder.path.mkdir(parents=True)
        folder.write_job(Job(Request("claude"), Rights("/", "/", "/"), "bwrap", {}, (), None, None))
        self.log(key, *entries)
        self.add(events.Intent(key, id, id, cap=1, slot=0, pins=events.Pins(owner=id)))
        return key

    def log(self, key, *entries):
        with JobFolder(self.layout.job(key)).log.open("a") as file:
            file.writelines(json.dumps([0, kind, text]) + "\n" for kind, text in entries)

    def finish(self, key, message="", *, cost=0.0, failure=None, node=None):
        step = self.journal.state.steps[key]
        JobFolder(self.layout.job(key)).message.write_text(message)
        end = End("failed" if failure else "ok", failure or "", step.started_at + 1, cost, last_msg=message, node=node)
        self.add(events.Ended(key, None, end))
        self.add(events.WorkerChanged(step.worker, "FAILED" if failure else "DONE", failure))

    def decide(self, n, outcome, metric=None, text="", best=None, **fields):
        """`best` is the metric and the spread that fleet believes in afterwards."""
        iteration = events.Iteration(n, f"{n:040}", outcome, text, metric, description=text, **fields)
        self.add(events.IterationEnded(iteration))
        if best:
            self.add(events.BestScored(*best, runs=3))

    def rewind(self, to, *reverted, best, note=""):
        self.add(events.Rewound(to, note))
        self.add(events.BestScored(*best, runs=3))
        for n in reverted:
            self.add(events.IterationEnded(self.journal.state.loop.iterations[n]._replace(outcome="reverted")))

    def stop(self, status, reason="", stop_reason=None):
        self.add(events.Stopped(Stop(status, stop_reason, reason), exit_code=1))
