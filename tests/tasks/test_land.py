"""Building the result branch, and the resolver."""

from tests.support.fake_host import FAILS
from tests.support.git import commit, files_of, write

RESULT = "fleet/crew/result"
RIVALS = [{"id": id, "type": "write", "task": "Rewrite the notes."} for id in "ab"]


def editor(id, **keys):
    return {"id": id, "task": f"Add {id}.", "target_files": [id], **keys}


def adds_its_file(job):
    """The gate fails while there is a file named broken."""
    if job.title == "gate":
        return FAILS if (job.cwd / "broken").exists() else None
    (job.cwd / job.title).write_text(job.title)
    return None


def test_work_that_passes_together_is_gated_once(fake, repo):
    fake.plan(adds_its_file, *map(editor, "abc"), repo=str(repo), config={"gate": "test"}).run()
    assert set(files_of(repo, RESULT)) == {"notes", *"abc"} and len(fake.started("gate")) == 1


def test_the_branch_that_breaks_the_gate_is_left_out_with_those_that_build_on_it(fake, repo):
    workers = editor("a"), editor("broken"), editor("c", depends_on=["broken"])
    stop = fake.plan(adds_its_file, *workers, repo=str(repo), config={"gate": "test"}).run()
    assert stop.stop_reason == "merge_incomplete" and set(files_of(repo, RESULT)) == {"notes", "a"}
    assert fake.state.left_out["c"] == "it builds on broken, which was left out"


def conflicting(*resolutions):
    """Both workers rewrite one file. The resolver writes each of these in turn, and the gate dislikes "bad"."""
    rest = iter(resolutions)

    def act(job):
        notes = job.cwd / "notes"
        if job.title == "gate":
            return FAILS if notes.read_text() == "bad" else None
        if text := next(rest) if job.title == "resolve" else job.title:
            notes.write_text(text)
        return None

    return act


def test_the_resolver_goes_on_until_no_marker_is_left_and_the_gate_passes(fake, repo):
    config = {"gate": "test", "retries": 2}
    fake.plan(conflicting(None, "bad", "both"), *RIVALS, repo=str(repo), config=config).run()
    assert fake.merge(resolve=True).status == "completed" and files_of(repo, RESULT) == {"notes": "both"}
    _, second, third = fake.started("resolve")
    assert "conflict markers remain in notes" in second.prompt and "What the gate printed" in third.prompt
    assert fake.statuses["resolve"] == "DONE"

    assert fake.merge().status == "completed" and len(fake.started("resolve")) == 3


def test_a_resolver_that_runs_out_of_retries_leaves_the_branch_out(fake, repo):
    config = {"gate": "test", "retries": 0}
    fake.plan(conflicting("bad"), *RIVALS, repo=str(repo), config=config).run()
    assert fake.merge(resolve=True).stop_reason == "merge_incomplete"
    assert fake.state.left_out["b"].endswith("since the resolver failed: the gate failed: no luck")
    assert fake.statuses["resolve"] == "FAILED" and files_of(repo, RESULT) == {"notes": "a"}


def test_a_resolver_cannot_pass_over_a_binary_merge_or_short_markers(fake, repo):
    resolutions = iter([{}, {"short": "both"}, {"short": "both", "lock": "both"}])

    def act(job):
        edits = {"a": {"lock": "a\n2\n3\n", "short": "a"}, "b": {"lock": "1\n2\nb\n", "short": "b"}}
        write(job.cwd, edits.get(job.title) or next(resolutions))

    commit(repo, {".gitattributes": "lock merge=binary\nshort conflict-marker-size=3\n", "lock": "1\n2\n3\n"})
    fake.plan(act, *map(editor, "ab"), repo=str(repo), config={"retries": 2, "common_files": ["lock", "short"]}).run()
    assert "in lock, short: lock is merged as a binary file" in fake.state.left_out["b"]
    assert fake.merge(resolve=True).status == "completed" and files_of(repo, RESULT)["lock"] == "both"
    first, second, third = fake.started("resolve")
    assert "they have no markers" in first.prompt and "conflict markers remain in short" in second.prompt
    assert "lock was neither changed nor named" in third.prompt
