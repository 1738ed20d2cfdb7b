"""The agents' notes: one text that lasts across attempts and lanes, and that no eval can read.

Each version is a commit, so that a loop goes on from git alone. An eval can read every object of the repository, but
no ref of fleet's. So a version is encrypted, and its key is in the name of its ref.
"""

import difflib
from pathlib import Path

from cryptography.fernet import Fernet

from fleet.base.files import read_text, remove, write_atomic
from fleet.base.text import visible
from fleet.engine.scope import Scope
from fleet.repo.messages import message
from fleet.tasks.history import History
from fleet.tasks.search.record import NOTES

LIMIT = 16_000  # characters
VARIABLE = "FLEET_NOTES"
_CUT = "[Earlier notes were cut here, for length.]\n"


class Notes:
    """The notes of one search. Each attempt works on a copy, and its changes are taken in when it is decided."""

    def __init__(self, scope: Scope, history: History) -> None:
        self._git, self._history, self._archive = scope.run.git, history, scope.key("notes/")
        self._folder, self._shown = scope.run.layout.notes / scope.path, scope.run.layout.notes_file
        self.text = ""

    def load(self) -> None:
        versions = (each.entry.trailers.get(NOTES) for each in reversed(self._history.decided))
        keys = {commit: name.rpartition("/")[2] for name, commit in self._git.refs.archived(self._archive).items()}
        if (commit := next(filter(None, versions), None)) in keys:
            token = self._git.repository.log([commit], [self._history.base])[0].body
            self._show(Fernet(keys[commit]).decrypt(token).decode())

    def file(self, n: int) -> Path:
        """Return the path of an attempt's copy, in a folder that only its agent may write."""
        return self._folder / str(n) / "notes.md"

    def hand_out(self, n: int) -> None:
        """Make an attempt's copy. An agent that is tried again keeps what it has written."""
        if not self._given(n).exists():
            self.file(n).parent.mkdir(parents=True, exist_ok=True)
            text = self.text
            write_atomic(self.file(n), text)
            write_atomic(self._given(n), text)

    def take_in(self, n: int) -> dict[str, str]:
        """Add what an attempt has changed in its copy. Return the trailers that its decision needs for that."""
        given, left = (read_text(path, 8 * LIMIT, tail=True) for path in (self._given(n), self.file(n)))
        if given is None or left is None or (text := _bounded(merged(given, visible(left), self.text))) == self.text:
            return {}
        key, repository, base = Fernet.generate_key(), self._git.repository, self._history.base
        body = Fernet(key).encrypt(text.encode()).decode()
        commit = repository.commit(repository.tree(base), [base], message("Notes", body, {}), 0)
        self._git.refs.archive(f"{self._archive}{n}/{key.decode()}", commit)
        self._show(text)
        return {NOTES: commit}

    def tidy(self, n: int) -> None:
        remove(self._given(n))
        remove(self.file(n).parent)

    def _given(self, n: int) -> Path:
        return self._folder / f"{n}.given"

    def _show(self, text: str) -> None:
        """Make this the current text, and write it where the user and the views find it."""
        self.text = text
        write_atomic(self._shown, text)


def merged(given: str, left: str, current: str) -> str:
    """Return the current notes with one attempt's changes, which made `left` of `given`.

    If another lane has changed them meanwhile, the lines that this attempt removed go, and its new ones come last.
    """
    if current == given:
        return left
    before, after, lines = given.splitlines(), left.splitlines(), current.splitlines()
    for change, start, end, first, last in difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        if change != "equal":
            for line in before[start:end]:
                if line.strip() and line in lines:
                    lines.remove(line)
            lines += after[first:last]
    return "".join(f"{line}\n" for line in lines)


def _bounded(text: str) -> str:
    return text if len(text) <= LIMIT else _CUT + text[len(_CUT) - LIMIT :]
