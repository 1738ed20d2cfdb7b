"""The dashboard's parts: the list of workers, a worker's log, and the screens that open over them."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from rich.table import Table
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.message import Message
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Input, Static

from fleet.base.files import stamp
from fleet.runner import log
from fleet.views.dashboard import lines
from fleet.views.dashboard.lines import Row

_TAIL_BYTES, _TAIL_ENTRIES = 128 * 1024, 200


class Roster(Widget):
    """The list of workers. Only the rows in view are drawn, so thousands cost no more than ten."""

    class Moved(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[Row] = []
        self._chosen: str | None = None
        self._top = 0

    @property
    def at(self) -> int:
        return next((at for at, row in enumerate(self.rows) if row.id == self._chosen), 0)

    @property
    def selected(self) -> Row | None:
        return self.rows[self.at] if self.rows else None

    def show(self, rows: list[Row], room: int) -> None:
        """Show these rows. At first the most urgent is selected, or the one below it that has a log to show."""
        self.rows = rows
        if rows and not any(row.id == self._chosen for row in rows):
            self._chosen = min(rows, key=lambda row: (row.urgency, row.status != "WAITING" and not row.time)).id
        self.styles.height = min(room, len(rows))
        self.refresh()

    def move(self, by: int) -> None:
        if self.rows:
            self._chosen = self.rows[max(0, min(len(self.rows) - 1, self.at + by))].id
            self.post_message(self.Moved())

    def render(self) -> Text:
        at, (width, height) = self.at, self.size
        self._top = max(0, min(self._top, at, len(self.rows) - height), at - height + 1)
        names = lines.name_width(self.rows, width)
        statuses = max([len("running"), *(len(row.status) for row in self.rows)])
        shown = [lines.row_line(row, names, statuses, width) for row in self.rows[self._top : self._top + height]]
        if 0 <= at - self._top < len(shown):
            line = shown[at - self._top]
            shown[at - self._top] = Text.assemble(("▌", "cyan"), line[1:], style="on #262c36")
        return Text("\n").join(shown)

    def on_click(self, event: events.Click) -> None:
        self.move(self._top + event.y - self.at)

    def on_mouse_scroll_down(self) -> None:
        self.move(1)

    def on_mouse_scroll_up(self) -> None:
        self.move(-1)


class LogTail(VerticalScroll, can_focus=False):
    """The end of some jobs' logs. It follows them, unless the reader has scrolled up."""

    def __init__(self) -> None:
        self._body = Static()
        super().__init__(self._body)
        self._shown: object = None
        self._owner: str | None = None

    def show(self, owner: str, paths: Sequence[Path], otherwise: str) -> None:
        wanted = [(path, stamp(path)) for path in paths], otherwise
        if wanted == self._shown and owner == self._owner:
            return
        entries = [entry for path in paths for entry in log.read(path, _TAIL_BYTES)][-_TAIL_ENTRIES:]
        table = Table.grid(padding=(0, 1))
        table.add_column(no_wrap=True, min_width=8)
        table.add_column(overflow="fold")
        for entry in entries:
            table.add_row(*lines.log_line(entry))
        self._body.update(table if entries else Text(otherwise, "dim"))
        if owner != self._owner or self.is_vertical_scroll_end:
            self.scroll_end(animate=False)
        self._shown, self._owner = wanted, owner


class Confirm(ModalScreen[bool]):
    """The question before an action. Only `y` agrees, so that no stray Enter does."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "dismiss(True)"),
        Binding("n,escape,q", "dismiss(False)"),
    ]

    def __init__(self, question: str, details: Text) -> None:
        super().__init__()
        self._question, self._details = question, details

    def compose(self) -> ComposeResult:
        with Vertical():
            yield Static(Text(self._question, "bold"))
            yield VerticalScroll(Static(self._details))
            yield Static(Text.assemble(("y", "bold cyan"), " yes   ", ("n", "bold cyan"), " no"))


class Tell(ModalScreen[str]):
    """The line in which the user writes a message to a worker."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss('')")]

    def __init__(self, id: str) -> None:
        super().__init__()
        self._worker = id

    def compose(self) -> ComposeResult:
        with Vertical():
            yield Static(Text(f"Tell {self._worker}", "bold"))
            yield Static("It goes on from its own files with your message, and is paid for that.")
            yield Input()
            yield Static(Text.assemble(("enter", "bold cyan"), " send   ", ("esc", "bold cyan"), " cancel"))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value.strip())


class Pager(ModalScreen[None]):
    """A long text, such as a diff, on the whole screen."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,d", "dismiss")]

    def __init__(self, title: str, text: Text) -> None:
        super().__init__()
        self._title, self._text = title, text

    def compose(self) -> ComposeResult:
        yield Static(Text(self._title, "bold"), classes="bar")
        yield VerticalScroll(Static(self._text))
        yield Static(
            Text.assemble(("↑↓ PgUp PgDn", "bold cyan"), " scroll   ", ("q", "bold cyan"), " back"), classes="bar"
        )
