"""The views that need a search's plan or its repository."""

import json

from fleet.engine import events
from fleet.engine.halt import Stop
from fleet.engine.journal import Journal
from fleet.lifecycle.load import load_plan
from fleet.views import plan
from fleet.views.watch import Watch
from tests.support.git import git
from tests.tasks.searches import RESULT, plan_search
from tests.views.test_research_views import summary_of


def test_a_ship_from_before_a_rewind_is_not_recommended(fake):
    plan_search(fake, 2, 99).run()
    gamed, base = (git(fake.root, "rev-parse", name) for name in (RESULT, "HEAD"))
    git(fake.root, "branch", "fleet/crew/ship", gamed)
    journal = Journal(fake.layout.journal)
    journal.append(journal.state.launch._replace(task="ship"))
    journal.append(events.Shipped(gamed, base, git(fake.root, "branch", "--show-current"), gamed, gamed, None))
    journal.append(events.Stopped(Stop("completed", "done", ""), 0))
    assert "merge --ff-only fleet/crew/ship" in summary_of(fake.layout)
    fake.rewind(1, "")
    text = summary_of(fake.layout)
    assert "fleet/crew/ship" not in text and "Take the result: fleet ship" in text
    assert f"What was shipped as {gamed[:12]} still holds work that you have reverted" in text


def test_validate_shows_the_keys_of_the_problem(fake):
    limits = {"rss": {"min": 1.0, "max": "105%"}}
    plan_search(fake, 2, problem={"metric": "ms", "constraints": limits, "keep_artifacts": "best", "lanes": ["a", "b"]})
    loaded = load_plan(fake.layout, Watch(fake.layout).state)
    facts, text = json.loads(json.dumps(plan.as_json(loaded))), "\n".join(plan.describe(loaded))
    assert (facts["metric"], facts["constraints"], facts["keep_artifacts"]) == ("ms", limits, "best")
    assert facts["lanes"] == [{"id": "1", "worker": "experiment-1"}, {"id": "2", "worker": "experiment-2"}]
    assert "maximize ms\nConstraint: rss at least 1\nConstraint: rss at most 105% of the baseline's\nArtifacts" in text
    assert "Lanes: 1, 2" in text
