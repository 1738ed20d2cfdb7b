"""The dashboard's Textual app: its layout, its keys and its refresh."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import ClassVar

from rich.terminal_theme import TerminalTheme
from rich.text import Text
from textual.app import App, ComposeResult, SuspendNotSupported
from textual.binding import Binding, BindingType
from textual.theme import Theme
from textual.widgets import Footer, Static

from fleet.base.errors import FleetError
from fleet.base.text import one_line, visible
from fleet.engine.journal import Journal
from fleet.engine.state import UNFINISHED
from fleet.runner.job import JobFolder
from fleet.views import candidates
from fleet.views.approval import briefing, tokens_asked
from fleet.views.dashboard import Actions, Question, lines, research
from fleet.views.dashboard.widgets import Confirm, LogTail, Pager, Roster, Tell
from fleet.views.lanes import lanes_of
from fleet.views.places import repository_of
from fleet.views.status import Status, is_untrusted
from fleet.views.summary import advice
from fleet.views.table import quoted_lines
from fleet.views.tree import TreeNode
from fleet.views.watch import Watch
from fleet.views.work import WorkDiff, has_work

_REFRESH = 0.5  # seconds
_ADVICE_SECONDS = 5
_LEAST = 8  # lines: for the heading, three workers, a log's title and one line of it, and the keys
_WIDE = 100  # columns, from which every key fits with room around it
_THEME = Theme("fleet", "#72acf7", accent="#72acf7", foreground="#d9dde3", background="#14171c", panel="#1d222a")
_COLOURS = [  # black, red, green, yellow, blue, magenta, cyan, white
    (20, 23, 28), (240, 106, 98), (92, 197, 138), (226, 176, 79),
    (114, 172, 247), (199, 155, 240), (114, 182, 247), (255, 255, 255),
]  # fmt: skip


class Dashboard(App[None]):
    ENABLE_COMMAND_PALETTE = False
    CSS = """
    #heading, #next, .bar { padding: 0 1; background: $panel; }
    LogTail { height: 1fr; padding: 0 0 0 1; scrollbar-size-vertical: 1; scrollbar-color: $foreground 25%; }
    Pager { background: $background; }
    Pager VerticalScroll { padding: 0 0 0 1; scrollbar-size-vertical: 1; scrollbar-color: $foreground 25%; }
    Tell Input { margin: 1 0; }
    Confirm, Tell { align: center middle; }
    Confirm > Vertical, Tell > Vertical { width: 100; max-width: 95%;
        height: auto; padding: 0 1; border: round $warning; }
    Confirm VerticalScroll { height: auto; max-height: 70vh; margin: 1 0; scrollbar-size-vertical: 1; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)", show=False),
        Binding("down", "move(1)", "select", key_display="↑↓"),
        Binding("home", "move(-10000)", show=False),
        Binding("end", "move(10000)", show=False),
        Binding("pageup", "page(-1)", "log", key_display="PgUp"),
        Binding("pagedown", "page(1)", show=False),
        Binding("left", "metric(-1)", show=False),  # the chart's title names these, and that of the notes the next
        Binding("right", "metric(1)", show=False),
        Binding("n", "notes", show=False),
        Binding("enter", "attach", "attach"),
        Binding("d", "diff", "diff"),
        Binding("t", "tell", "tell"),
        Binding("w", "pick", "pick"),
        Binding("p", "pause", "pause"),
        Binding("p", "resume", "resume"),
        Binding("a", "approve", "approve"),
        Binding("k", "kill", "kill"),
        Binding("K", "kill_all", "kill all"),
        Binding("q", "quit", "quit"),
        Binding("ctrl+c", "quit", show=False),
    ]

    def __init__(self, watch: Watch, actions: Actions) -> None:
        super().__init__()
        self._source, self._actions = watch, actions
        self.status: Status = watch.read()
        self._heading, self._next = Static(id="heading"), Static(id="next")
        self._above, self._title = Static(), Static()
        self.roster, self._tail = Roster(), LogTail()
        self._keys = Footer()
        self._metric: str | None = None  # the one whose chart is shown
        self._offered: dict[str, bool] = {}
        self._advised: tuple[object, list[str]] = None, []
        self._compared: tuple[TreeNode | None, str] = None, ""

    def compose(self) -> ComposeResult:
        yield from (self._heading, self.roster, self._above, self._title, self._tail, self._next, self._keys)

    def on_mount(self) -> None:
        self.register_theme(_THEME)
        self.theme = _THEME.name
        self.screen.styles.overflow_y = "hidden"  # a scroll bar would make every full line wrap
        self.ansi_theme_dark = TerminalTheme(_COLOURS[0], (217, 221, 227), _COLOURS)
        self.tick()
        self._heading.set_interval(_REFRESH, self.tick)

    def on_resize(self) -> None:
        self.call_later(self.tick)

    def on_roster_moved(self) -> None:
        self.tick()

    def _advice(self) -> list[str]:
        """Return what to do next. That takes git, so it is redone only when the status changes, and now and then."""
        occasion = repr(self.status), time.monotonic() // _ADVICE_SECONDS
        if occasion != self._advised[0]:
            self._advised = occasion, list(advice(self.status, self._source.state))
        return self._advised[1]

    def tick(self) -> None:
        """Read what is new, and draw it. While the fleet cannot be read, the last status stands, with the reason."""
        try:
            self.status = self._source.read()
            steps = [Text(one_line(line, 300)) for line in self._advice() if line[:1] != " "]
        except (FleetError, OSError) as error:
            steps = [Text(one_line(str(error), 400), "red")]
        if self.status.status == "pending" and not steps:
            steps = [Text("It has not been launched. Start it with `fleet run`, and it shows here.")]
        width, height = self.size
        loop = self._loop_lines(width, height)
        spare = height - len(loop)
        steps = self._fitted(steps, width - 2, min(spare // 2, spare - _LEAST))
        self._keys.compact = width < _WIDE
        self._heading.update(lines.heading(self.status, self._source.state, width - 2))
        room = max(3, (height - 3 - len(loop) - self._height(steps, width - 2)) * 3 // 5)
        self.roster.show(lines.rows_of(self.status, self._source, room), room)
        _fill(self._above, loop)
        _fill(self._next, steps)
        self._show_log(width, room)
        if (offered := self._offers()) != self._offered:
            self._offered = offered
            self.refresh_bindings()

    def _fitted(self, steps: list[Text], width: int, room: int) -> list[Text]:
        """Return the first of the next steps, and as many of the last as fit. A line counts any that are left out."""
        if len(steps) < 3 or self._height(steps, width) <= room:
            return steps
        kept = 1
        while self._height([steps[0], *steps[-kept - 1 :]], width) < room:
            kept += 1
        return [
            steps[0],
            Text(f"… and {len(steps) - 1 - kept} more, which `fleet status` shows", "dim"),
            *steps[-kept:],
        ]

    def _height(self, texts: list[Text], width: int) -> int:
        return sum(len(text.wrap(self.console, max(1, width))) for text in texts)

    def _loop_lines(self, width: int, height: int) -> list[Text]:
        if self.status.type == "iterative" and self.status.iterations:
            return [lines.rule(Text("rounds", "bold"), width), *lines.rounds(self.status, width, max(2, height // 6))]
        shown = []
        if drawn := self._source.curve.drawn:
            at = drawn.index(self._metric) if self._metric in drawn else 0
            series = self._source.curve.series(drawn[at])
            letters = {lane.id: lane.letter for lane in lanes_of(self.status, self._source.state)}
            shown += [lines.rule(research.title(series, at, len(drawn), width), width)]
            shown += research.chart(series, letters, width, max(4, height // 4))
        if notes := self._source.notes():
            shown += [lines.rule(research.notes_title(notes, untrusted=is_untrusted(self.status)), width)]
            shown += research.end_of_notes(notes, width, (height - 19) // 5)
        return shown

    def _show_log(self, width: int, room: int) -> None:
        if not (row := self.roster.selected):
            return
        place = f" · {self.roster.at + 1} of {len(self.roster.rows)}" if len(self.roster.rows) > room else ""
        title = Text.assemble((row.id, "bold"), (f"  {one_line(row.about)}{place}", "dim"))
        _fill(self._title, [lines.rule(title, width)])
        paths = [JobFolder(self._source.layout.job(step.key)).log for step in self._source.recent.get(row.id, ())]
        otherwise = self._comparison(row.node) if row.node and candidates.has_competed(row.node) else row.latest
        self._tail.show(row.id, paths, visible(otherwise) or "Nothing is logged yet.")

    def _comparison(self, node: TreeNode) -> str:
        """Return a worker's candidates side by side. That takes git, so it is redone only when they change."""
        if node != self._compared[0]:
            layout, state = self._source.layout, self._source.state
            comparison = candidates.comparison_of(node, layout, state, repository_of(layout, state))
            self._compared = node, "\n".join(candidates.describe(comparison))
        return self._compared[1]

    def _offers(self) -> dict[str, bool]:
        """Return whether each action that is not always possible is so now."""
        status, row = self.status, self.roster.selected
        active = status.status in ("running", "paused", "interrupted")
        state, worker = self._source.state, row.node.row if row and row.node else None
        choice = state.choices.get(worker.parent or "") if worker and worker.role == "candidate" else None
        has_lost = worker and choice and choice.winner not in (None, worker.id)
        offers = {
            "diff": worker and has_work(state, worker.id),
            "tell": worker and state.is_launched and worker.role != "list" and not has_lost,
            "pick": worker and choice and worker.status == "DONE" and choice.winner != worker.id,
            "pause": status.status == "running" and not status.paused,
            "resume": active and (status.paused or status.status == "interrupted"),
            "kill_all": active,
            "attach": row and row.status == "RUNNING",
            "approve": row and row.node and active and tokens_asked(self._source.state, row.id),
            "kill": row and row.node and active and row.status in UNFINISHED,
        }
        return {action: bool(offered) for action, offered in offers.items()}

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self._offers().get(action, True)

    def action_move(self, by: int) -> None:
        self.roster.move(by)

    def action_page(self, by: int) -> None:
        self._tail.scroll_relative(y=by * self._tail.size.height, animate=False)

    def action_metric(self, by: int) -> None:
        if drawn := self._source.curve.drawn:
            self._metric = drawn[((drawn.index(self._metric) if self._metric in drawn else 0) + by) % len(drawn)]
            self.tick()

    def action_notes(self) -> None:
        if notes := self._source.notes():
            title = "The agents' notes" + " (untrusted)" * is_untrusted(self.status)
            self.push_screen(Pager(title, Text("\n".join(quoted_lines(notes)))))

    def action_attach(self) -> None:
        failure = None
        try:
            with self.suspend():
                try:
                    self._actions.attach(self._selected_id)
                except FleetError as error:  # leaving by an exception would not bring the dashboard back
                    failure = str(error)
        except SuspendNotSupported:
            failure = "This terminal cannot be handed over. Use `fleet attach`."
        if failure:
            self._say(failure, failed=True)

    def action_diff(self) -> None:
        id, layout, width = self._selected_id, self._source.layout, self.size.width - 3

        def read() -> Text:  # in a thread, and so with a state that no refresh changes
            return lines.diff(WorkDiff(layout, Journal(layout.journal).state, id), width)

        async def show() -> None:
            try:
                self.push_screen(Pager(f"The work of {id}", await asyncio.to_thread(read)))
            except (FleetError, OSError) as error:
                self._say(str(error), failed=True)

        self.run_worker(show(), group="diff", exclusive=True)

    def action_tell(self) -> None:
        id = self._selected_id
        self.push_screen(Tell(id), lambda text: self._act("tell", id, text) if text else None)

    def action_pick(self) -> None:
        id = self._selected_id
        details = Text("Its work becomes the winner's, whatever the judge said, and the fleet goes on with it.")
        self.push_screen(Confirm(f"Pick {id}?", details), lambda yes: self._act("pick", id) if yes else None)

    def action_pause(self) -> None:
        self._act("pause")

    def action_resume(self) -> None:
        self._act("resume")

    def action_kill(self) -> None:
        id = self._selected_id
        details = Text("What it has done so far is kept. Workers that depend on it will not run.")
        self.push_screen(Confirm(f"Kill {id}?", details), lambda yes: self._act("kill", id) if yes else None)

    def action_kill_all(self) -> None:
        question = Confirm(f"Kill the fleet {self.status.fleet}?", Text("What its workers have done so far is kept."))
        self.push_screen(question, lambda yes: self._act("kill") if yes else None)

    def action_approve(self) -> None:
        id, source = self._selected_id, self._source
        asked = tokens_asked(source.state, id)

        def answered(yes: bool | None) -> None:
            self.tick()
            if yes and tokens_asked(source.state, id) == asked:
                self._act("approve", id)
            elif yes:
                self._say(f"What {id} asks for has changed meanwhile, so it was not approved.", failed=True)

        try:
            self.push_screen(Confirm(f"Approve {id}?", briefing(source.layout, source.state, id)), answered)
        except FleetError as error:
            self._say(str(error), failed=True)

    @property
    def _selected_id(self) -> str:
        assert self.roster.selected, "actions on a worker are offered only with one selected"
        return self.roster.selected.id

    def _act(self, *words: str) -> None:
        self._follow(partial(self._actions.run, *words))

    def _follow(self, command: Callable[[], str | Question], *, declined: bool = False) -> None:
        """Let a command run in the background, and show what it then says or asks."""

        async def follow() -> None:
            try:
                reply = await asyncio.to_thread(command)
            except (FleetError, OSError) as error:
                return self._say("Nothing was done." if declined else str(error), failed=not declined)
            if isinstance(reply, str):
                return self._say(reply)
            while len(self.screen_stack) > 1:  # a `y` that is typed there must not answer this
                await asyncio.sleep(_REFRESH)
            question = Confirm(visible(reply.text), Text(visible(reply.details)))
            self.push_screen(question, lambda yes: self._follow(partial(reply.answer, bool(yes)), declined=not yes))
            return None

        self.run_worker(follow())

    def _say(self, words: str, *, failed: bool = False) -> None:
        self.notify(
            visible(words), severity="error" if failed else "information", timeout=15 if failed else 4, markup=False
        )


def _fill(panel: Static, content: list[Text]) -> None:
    """Put these lines in a panel. It is drawn again only if they have changed."""
    text = Text("\n").join(content)
    panel.display = bool(content)
    if text != panel.content:
        panel.update(text)
