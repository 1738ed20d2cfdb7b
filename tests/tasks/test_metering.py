"""Who counted a worker's cost, in the status, the audit and the report."""

import json

import pytest

from fleet.runner.job import End, JobFolder
from fleet.views import audit
from fleet.views.audit_facts import CLI_COUNTED, audit_of
from fleet.views.report.facts import gather
from tests.support.fake_host import Ends

PROGRAM = {"provider": "command", "command": "agent $FLEET_MODEL", "model_api": "openai"}


@pytest.fixture
def records(monkeypatch):
    """What to add to the end record of each job, by the job's key."""
    added, write = {}, JobFolder.write_end
    monkeypatch.setattr(
        JobFolder,
        "write_end",
        lambda folder, end: write(
            folder, end._replace(**added.get(folder.path.name.replace("+", "/").removeprefix("work/"), {}))
        ),
    )
    return added


def workers(*ids, **keys):
    return [{"id": id, "task": "t", **keys} for id in ids]


def test_the_views_say_who_counted_each_workers_cost(fake, records):
    gateway, cli = {"metered": "gateway", "cost": 0.25}, {"metered": "cli", "cost": 0.5}
    records |= {"keyed/1": gateway, "program/1": gateway, "lent/1": cli}
    records |= {"both/1": cli | {"cause": "failed"}, "both/2": gateway}
    plain = workers("plain", provider="command", command="true")
    fake.plan(lambda job: None, *workers("keyed", "lent", "both", retries=1), *workers("program", **PROGRAM), *plain)
    fake.run()
    metered = {id: row.metered for id, row in fake.rows.items()}
    assert metered == {"keyed": "gateway", "lent": "cli", "both": "cli", "program": "gateway", "plain": None}

    facts = audit_of(fake.layout)
    assert {job.key.removeprefix("work/") for job in facts.jobs if job.observed.usage} == {
        "keyed/1",
        "program/1",
        "both/2",
    }
    assert {job.key.removeprefix("work/") for job in facts.jobs if CLI_COUNTED in job.gaps} == {"lent/1", "both/1"}
    text = " ".join(" ".join(audit.describe(facts)).split())
    assert "observed usage $0.25, 0 tokens in, 0 out, counted at the gateway" in text
    assert "reported usage $0.50" in text and "command on the openai API, cap $1.00" in text
    assert any(line.startswith("The cost of both, lent is a CLI's own") for line in gather(fake.layout).omissions)


def test_a_running_attempt_is_metered_by_its_live_record(fake):
    seen = []

    def act(job):
        JobFolder(fake.layout.job(job.key)).write_live(End("lost", cost=0.1, metered="gateway"))
        seen.append(fake.rows["a"].metered)

    fake.plan(act, *workers("a")).run()
    assert seen == ["gateway"]


def test_an_earlier_releases_attempts_were_counted_by_their_cli(fake):
    fake.plan(lambda job: None, *workers("agent"), *workers("plain", provider="command", command="true")).run()
    events = [json.loads(line) for line in fake.layout.journal.read_text().splitlines()]
    released = [{name: event[name] for name in event if name not in ("metered", "notices")} for event in events]
    fake.layout.journal.write_text("".join(json.dumps(event) + "\n" for event in released))
    assert {id: row.metered for id, row in fake.rows.items()} == {"agent": "cli", "plain": None}


def test_notices_that_differ_in_figures_make_one_line_which_outlasts_a_crash_but_not_the_run(fake, records):
    ids = [f"w{n}" for n in range(6)]
    records |= {f"{id}/1": {"notices": (f"Its CLI reported ${n}.50.",)} for n, id in enumerate(ids)}
    records["w0/1"]["notices"] += ("A response was\ncut short.",)
    fake.plan(lambda job: Ends(cost=0.1), *workers(*ids), config={"max_concurrent": 1})
    assert fake.run(crash_at=8) is None and fake.status.notices
    fake.run()
    assert fake.status.notices == [
        "w0: Its CLI reported $0.50. Likewise w1, w2, w3 and 2 more; `fleet audit` has each.",
        "w0: A response was cut short.",
    ]
    fake.run()
    assert fake.status.notices == []
    assert audit_of(fake.layout).jobs[-1].observed.notices == ["Its CLI reported $5.50."]


def test_a_program_is_told_its_model_and_only_a_new_model_makes_it_run_again(fake):
    def run(**keys):
        fake.plan(lambda job: None, *workers("a", **{**PROGRAM, "check": "true", **keys})).run()
        return [job.env.get("FLEET_MODEL") for job in fake.host.jobs]

    assert run(model_api="none") == [None, None]
    assert run(price={"input": 1, "output": 2}) == [None, None]
    assert run(model="m", price={"input": 1, "output": 2}) == [None, None, "m", None]
