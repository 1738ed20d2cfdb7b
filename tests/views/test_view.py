from fleet.runner.job import End
from tests.support.command_line import call
from tests.support.journals import Written


def test_a_job_that_never_started_does_not_hide_the_one_before(tmp_path):
    fleet = Written(tmp_path, ["a"])
    for words in ("the first", "the second"):
        fleet.finish(fleet.start("a", ("say", words)))
    fleet.add("end", key=fleet.start("a"), commit=None, **End("unstarted")._asdict())
    shown = call("view", tmp_path, "a", cwd=tmp_path).out
    assert "the second" in shown and "the first" not in shown
