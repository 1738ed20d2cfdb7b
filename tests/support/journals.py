"""Fleets written straight into a journal, for views of states that would take long to reach by running."""

import json

from fleet.agents.provider import Request
from fleet.base.layout import Layout
from fleet.engine.journal import Journal
from fleet.runner.job import End, Job, JobFolder
from fleet.sandbox.rights import Rights

HOSTILE = (
    "[bold red]markup[/] [@click=app.quit]x[/] \x1b[2J\x1b]0;title\x07 \u202egnirts <img src=x onerror=alert(1)>"
    " </pre></details><script>alert(1)</script> ![i](http://x.test/i.png) [l](http://x.test) @octocat a|b\\|c ``` `"
    "\n```\n# heading\n| x |"
)


class Written:
    def __init__(self, root, ids, *, type="dag", sandbox="bwrap", budget=None, untrusted=(), needs=None):
        self.layout = Layout(root)
        self.journal = Journal(self.layout.journal)
        self.add = self.journal.append
        common = {"type": "code-run", "provider": "claude", "model": "sonnet", "branch": None}
        workers = [
            {"id": id, "untrusted": "reads the web" if id in untrusted else None, **common}
            | {"depends_on": (needs or {}).get(id, [])}
            for id in ids
        ]
        plan = {"name": "crew", "type": type, "in_worktrees": False, "budget": budget, "direction": "minimize"}
        places = {"socket": None, "repository": None, "git_dir": None, "in_git": False, "base": None}
        self.add("launched", again=True, task="run", sandbox=sandbox, workers=workers, resolver=None, **plan, **places)

    def start(self, id, *entries, scope="work"):
        """`entries` are (kind, text) pairs for its log. Returns the job's key."""
        key = self.journal.state.next_key(f"{scope}/{id}")
        folder = JobFolder(self.layout.job(key))
        folder.path.mkdir(parents=True)
        folder.write_job(Job(Request("claude"), Rights("/", "/", "/"), "bwrap", {}, (), None, None))
        self.log(key, *entries)
        self.add("intent", key=key, title=id, worker=id, cap=1, slot=0, pins={"for": id})
        return key

    def log(self, key, *entries):
        with JobFolder(self.layout.job(key)).log.open("a") as file:
            file.writelines(json.dumps([0, kind, text]) + "\n" for kind, text in entries)

    def finish(self, key, message="", *, cost=0.0, failure=None, node=None):
        step = self.journal.state.steps[key]
        JobFolder(self.layout.job(key)).message.write_text(message)
        end = End("failed" if failure else "ok", failure or "", step.started_at + 1, cost, last_msg=message, node=node)
        self.add("end", key=key, commit=None, **end._asdict())
        self.add("worker", id=step.worker, status="FAILED" if failure else "DONE", reason=failure)

    def decide(self, n, outcome, metric=None, text="", best=None):
        """`best` is the metric and the spread that fleet believes in afterwards."""
        fields = {"n": n, "commit": "0" * 40, "outcome": outcome, "metric": metric}
        self.add("iteration", recovered=False, reason=text, description=text, **fields)
        if best:
            self.add("best", metric=best[0], spread=best[1], runs=3)

    def stop(self, status, reason=""):
        self.add("stopped", status=status, stop_reason=None, reason=reason, exit_code=1)
