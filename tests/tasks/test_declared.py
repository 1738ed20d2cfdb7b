"""Workers made at run time, when the plan changes around them."""

RIVALS = [{"id": id, "type": "write", "task": "Rewrite the notes."} for id in "ab"]


def rewrite_the_notes(job):
    (job.cwd / "notes").write_text(job.title)


def resolved(fake, repo):
    fake.plan(rewrite_the_notes, *RIVALS, repo=str(repo)).run()
    assert fake.merge(resolve=True).status == "completed"


def row(fake, id):
    return next(row for row in fake.status.workers if row.id == id)


def test_a_worker_that_the_plan_gains_is_not_shown_as_the_resolver_that_had_its_id(fake, repo):
    resolved(fake, repo)
    fake.plan(rewrite_the_notes, *RIVALS, {"id": "resolve", "type": "write", "task": "Edit."}, repo=str(repo)).run()
    assert (row(fake, "resolve").type, row(fake, "resolve").branch) == ("write", "fleet/crew/workers/resolve")


def test_the_resolver_is_shown_with_the_settings_of_the_latest_launch(fake, repo):
    resolved(fake, repo)
    fake.plan(rewrite_the_notes, *RIVALS, repo=str(repo), config={"model": "opus"}).run()
    assert row(fake, "resolve").model == "opus"
