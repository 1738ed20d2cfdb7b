"""The dashboard under Textual's pilot. It is told to read with `tick`, so that no test waits for a clock."""

import asyncio
import functools
import json
import shutil

from fleet.base import locks
from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.engine.events import Asked, Notice
from fleet.runner.job import End, JobFolder
from fleet.views.dashboard import Actions
from fleet.views.dashboard.app import Dashboard
from fleet.views.watch import Watch
from tests.support.fleets import scripted
from tests.support.journals import HOSTILE, Written
from tests.views.test_research_views import steered


def in_a_loop(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


def dashboard(layout, asked=None):
    def run(*words):
        asked.append(words)
        if words == ("kill",):
            raise FleetError("refused: [bold]no[/]")
        return "Done."

    return Dashboard(Watch(layout), Actions(run, lambda id: None))


async def screen(pilot, *keys):
    await pilot.press(*keys)
    await pilot.app.workers.wait_for_complete()
    pilot.app.tick()
    await pilot.pause()
    await pilot.pause()
    return "\n".join(strip.text for strip in pilot.app.screen._compositor.render_strips())


@in_a_loop
async def test_two_hundred_workers_at_80_columns(tmp_path):
    ids = [f"package-{n}".ljust(64 if n == 150 else 0, "x") for n in range(200)]
    fleet = Written(tmp_path, ids, sandbox="none", budget=10, untrusted=[ids[150]])
    fleet.finish(fleet.start(ids[0], ("say", "the first log")), cost=1.5, node="0123abcd" * 7)
    key = fleet.start(ids[150], *(("say", f"line {n}") for n in range(50)))
    with locks.held(fleet.layout.supervisor_lock):
        async with dashboard(fleet.layout).run_test(size=(80, 24)) as pilot:
            shown = await screen(pilot)
            for expected in ("NO SANDBOX", "$1.50 of $10.00", "1/200 done", "… untrusted  running", "line 49", "quit"):
                assert expected in shown

            JobFolder(fleet.layout.job(key)).write_live(End("lost", cost=0.25))
            fleet.log(key, ("say", "news"))
            shown = await screen(pilot)
            assert "$1.75 of $10.00" in shown and "news" in shown
            assert "news" not in await screen(pilot, "pageup")

            shown = await screen(pilot, "end")
            assert "200 of 200" in shown and "the first log" in shown and "news" not in shown
            assert "claude sonnet · node 0123abcd ·" in shown


@in_a_loop
async def test_keys_act_only_where_they_apply_and_after_a_yes(tmp_path):
    fleet, asked = Written(tmp_path, ["a", "b"]), []
    fleet.finish(fleet.start("a"))
    fleet.start("b")
    with locks.held(fleet.layout.supervisor_lock):
        async with dashboard(fleet.layout, asked).run_test(size=(80, 24), notifications=True) as pilot:
            assert "Kill b?" in await screen(pilot, "k")
            await screen(pilot, "enter", "p", "n", "a", "up", "k", "y")  # no, and then nothing to approve or kill
            assert asked == []
            await screen(pilot, "down", "k", "y")
            await screen(pilot, "p")
            fleet.layout.paused.touch()
            assert "p resume" in await screen(pilot)
            await screen(pilot, "p")
            assert "refused: [bold]no[/]" in await screen(pilot, "K", "y")
    assert asked == [("kill", "b"), ("pause",), ("resume",), ("kill",)]


@in_a_loop
async def test_a_message_is_sent_on_enter_and_its_letters_are_no_keys(tmp_path):
    fleet, asked = Written(tmp_path, ["a"]), []
    fleet.finish(fleet.start("a"))
    async with dashboard(fleet.layout, asked).run_test(size=(80, 24)) as pilot:
        assert "Tell a" in await screen(pilot, "t")
        await screen(pilot, "x", "escape")
        await screen(pilot, "t", "enter")
        await screen(pilot, "t", *"qKyd", "enter")
    assert asked == [("tell", "a", "qKyd")]


@in_a_loop
async def test_approval_shows_what_it_covers_and_covers_only_that(tmp_path):
    workers = [scripted("web", "true", type="research"), scripted("fix", "true", depends_on=["web"], task="Mend it.")]
    (tmp_path / "fleet.json").write_text(json.dumps({"workers": workers, "config": {"allow_ports": [5432]}}))
    fleet, asked = Written(tmp_path, ["web", "fix"], untrusted=["web", "fix"]), []
    fleet.layout.output("web").mkdir(parents=True)
    fleet.layout.result("web").write_text(HOSTILE)
    fleet.finish(fleet.start("web"))
    fleet.add(Asked("fix", "one", "waiting for approval: it has a shell"))
    async with dashboard(fleet.layout, asked).run_test(size=(100, 50)) as pilot:
        shown = await screen(pilot, "a")
        for expected in ("Approve fix?", "it has a shell", "allow_ports 5432", "[bold red]markup[/]", "Mend it."):
            assert expected in shown
        assert "│ # heading" in shown and "\x1b" not in shown
        fleet.add(Asked("fix", "two", "waiting for approval: it has a shell"))
        await screen(pilot, "y")
        assert asked == []
        await screen(pilot, "a", "y")
    assert asked == [("approve", "fix")]


@in_a_loop
async def test_an_agents_text_stays_text(tmp_path):
    fleet = Written(tmp_path, ["a"], type="iterative")
    fleet.finish(fleet.start("a", ("say", HOSTILE), ("tool", HOSTILE)), failure=HOSTILE)
    fleet.decide(1, "failed", text=HOSTILE)
    fleet.stop("failed", HOSTILE)
    async with dashboard(fleet.layout).run_test(size=(200, 40)) as pilot:
        shown = await screen(pilot)
    assert shown.count(r"[bold red]markup[/] [@click=app.quit]x[/] \x1b[2J") == 5  # row, round, log twice, reason
    assert not set(shown) & set("\x1b\x07\u202e")


@in_a_loop
async def test_a_small_terminal_shows_each_metric_and_the_notes(tmp_path):
    fleet = steered(tmp_path, text=HOSTILE, untrusted=["experiment-bold"])
    for n in range(6):  # more advice than there is room for
        fleet.add(Notice(f"Notice {n}"))
    async with dashboard(fleet.layout).run_test(size=(80, 24)) as pilot:
        shown = await screen(pilot)
        for expected in ("ms  ←→ 1 of 3", "⊘ reverted", "notes untrusted", "│ | x |", "B · 1 of 2 kept", "quit"):
            assert expected in shown
        assert "$0.00 no cap" in shown and "Judge attempt 3 again" in shown
        assert "rss  ←→ 2 of 3  at most 15" in await screen(pilot, "right")
        assert "[bold red]markup[/]" in (shown := await screen(pilot, "right")) and "3 of 3" in shown
        notes = await screen(pilot, "n")
    assert "notes (untrusted)" in notes and "│ [bold red]markup[/]" in notes and "│ # heading" in notes
    assert not set(shown + notes) & set("\x1b\x07\u202e")


@in_a_loop
async def test_it_follows_a_fleet_through_launch_damage_and_reset(tmp_path):
    (tmp_path / "fleet.json").write_text(json.dumps({"workers": [scripted("planned", "true")]}))
    async with dashboard(Layout(tmp_path)).run_test(size=(80, 24)) as pilot:
        assert "○ planned" in (shown := await screen(pilot)) and "not been launched" in shown
        fleet = Written(tmp_path, ["first"])
        fleet.finish(fleet.start("first"), cost=2)
        fleet.stop("completed")
        assert "✓ first" in (shown := await screen(pilot)) and "completed" in shown

        shutil.rmtree(fleet.layout.run)  # reset and launched again between two readings, with a longer journal
        fleet = Written(tmp_path, [f"second-{n}" for n in range(9)])
        assert "second-0" in (shown := await screen(pilot)) and "first" not in shown and "$2.00" not in shown

        with fleet.layout.journal.open("a") as file:
            file.write("nonsense\n")
        assert "damaged" in await screen(pilot)
        shutil.rmtree(fleet.layout.run)
        assert "○ planned" in await screen(pilot)
        await pilot.resize_terminal(20, 5)
        assert "pending" in await screen(pilot)


def test_only_what_is_new_in_the_journal_is_read(tmp_path):
    fleet = Written(tmp_path, ["a"])
    watch = Watch(fleet.layout)
    watch.read()
    journal = fleet.layout.journal
    journal.write_bytes(journal.read_bytes().replace(b'"launched"', b'"--------"'))
    fleet.finish(fleet.start("a"))
    assert watch.read().workers[0].status == "DONE"
