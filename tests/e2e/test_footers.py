"""The footers of an agent's own commits."""

from tests.support.fleets import scripted
from tests.support.git import git, make_repository


def test_footers_outlast_a_revision_and_a_ship_and_the_sign_off_is_the_authors(fleet, tmp_path):
    top = make_repository(tmp_path / "repo", {"a": "a\n"})
    git(top, "config", "user.name", "Ann")
    git(top, "config", "user.email", "ann@example.com")
    script = """if grep b a; then echo c > a; exit; fi; echo b > a
        git commit -qas -m 'feat!: drop a' -m 'Fleet-Worker: x' -m 'BREAKING CHANGE: a is gone' -m 'Closes #12'"""
    fleet.plan(
        scripted("w", script, target_files=["a"], check="grep c a", revisions=1, task="feat!: drop a"), repo=str(top)
    ).run()
    ending = "\n\nBREAKING CHANGE: a is gone\nCloses #12\n\n"
    trailers = "Signed-off-by: Ann <ann@example.com>\nFleet-Worker: w"
    for branch, options in (("workers/w", None), ("ship", []), ("ship", ["--squash"])):
        if options is not None:
            fleet("ship", *options)
        author, text, by_git = (
            git(top, "log", "-1", f"--format={part}", f"fleet/crew/{branch}") for part in ("%ae", "%B", "%(trailers)")
        )
        assert text.startswith("feat!: drop a\n") and text.endswith(ending + trailers)
        assert (author, by_git) == ("ann@example.com", trailers)
