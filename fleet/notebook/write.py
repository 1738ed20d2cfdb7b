"""Add experiments and notes to the notebook. No note is ever overwritten."""

import json
import re
import unicodedata
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.base.text import visible
from fleet.notebook import FOLDERS, Experiment, Notebook, now
from fleet.repo.git import Git

_SECTIONS = ("architecture", "guides", "learnings", "research", "experiments")
_LONGEST_SLUG = 60
# For each folder of an experiment: the files that make up one note, as (name prefix, headings).
_NOTES: dict[str, list[tuple[str, tuple[str, ...]]]] = {
    "plans": [("", ("Goal", "Steps", "Done when"))],
    "findings": [("", ("What was seen", "Evidence", "What follows"))],
    "checkpoints": [("", ("Done", "In progress", "Next"))],
    "research": [("prompt-", ("Question", "Context")), ("res-", ("Answer", "Sources"))],
    "review": [("review-", ("What was reviewed", "Problems", "Conclusion"))],
}


def slug(text: str) -> str:
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).lower().replace("'", ""))
    return "-".join(words)[:_LONGEST_SLUG].rstrip("-") or "untitled"


def start(notebook: Notebook, name: str) -> Experiment:
    """Make the notebook's folders and an experiment."""
    experiment = add_experiment(notebook, name)
    for section in _SECTIONS:
        _make_tracked_folder(notebook.docs / section)
    return experiment


def add_experiment(notebook: Notebook, name: str) -> Experiment:
    name, created = _title(name), now()
    author = Git(notebook.top)("config", "user.name", ok=(0, 1, 128)).text or "unknown"
    with notebook.writing():
        folder = notebook.experiments / f"{notebook.next_number(notebook.experiments):03}-{slug(name)}"
        for kind in FOLDERS:
            _make_tracked_folder(folder / kind)
        experiment = Experiment(folder)
        experiment.update(name=name, created=created, created_by=author, created_date=created[:10])
    return experiment


def add_note(notebook: Notebook, experiment: Experiment, kind: str, title: str) -> list[Path]:
    """Add a note of this kind, which is one of FOLDERS, and return its files."""
    title, folder = _title(title), experiment.folder / kind
    with notebook.writing():
        number = notebook.next_number(folder)
        paths = [
            _create(folder / f"{number:02}-{prefix}{slug(title)}.md", title, experiment, headings)
            for prefix, headings in _NOTES[kind]
        ]
        experiment.update()
    return paths


def add_learning(notebook: Notebook, experiment: Experiment, domain: str, title: str) -> Path:
    """Add a lesson under docs/learnings, and mark its experiment as graduated."""
    title, folder = _title(title), notebook.docs / "learnings" / slug(_title(domain))
    with notebook.writing():
        path = folder / f"{notebook.next_number(folder):03}-{slug(title)}.md"
        _create(path, title, experiment, ("Lesson", "Evidence", "When it applies"))
        experiment.update(status="graduated")
    return path


def _title(text: str) -> str:
    if not text.strip():
        raise FleetError("A name or title is empty. Give it a few words.")
    return visible(" ".join(text.split()))


def _make_tracked_folder(folder: Path) -> None:
    """Make a folder, with a .gitkeep if it is empty, since git tracks only files."""
    folder.mkdir(parents=True, exist_ok=True)
    if not any(folder.iterdir()):
        (folder / ".gitkeep").touch()


def _create(path: Path, title: str, experiment: Experiment, headings: tuple[str, ...]) -> Path:
    """Write a new Markdown note: front matter, a title and empty sections."""
    fields = {"title": title, "experiment": experiment.folder.name, "created": now()}
    front = [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in fields.items()]  # JSON is YAML
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8", errors="replace") as file:
        file.write("\n".join(["---", *front, "---", "", f"# {title}", *(f"\n## {each}" for each in headings), ""]))
    return path
