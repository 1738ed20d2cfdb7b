"""`doc ...`: the experiment notebook. A command that adds a file prints its path, and nothing else, on stdout."""

from pathlib import Path
from typing import Annotated

import typer

from fleet import notebook
from fleet.cli.terminal import say
from fleet.notebook import Experiment, Notebook

Name = Annotated[str, typer.Argument(metavar="NAME", help="The experiment's name, in quotes if it has spaces.")]
Number = Annotated[str, typer.Argument(metavar="N", help="An experiment's number, or its folder's name.")]
Title = Annotated[str, typer.Argument(metavar="TITLE", help="A few words, in quotes.")]

HELP = """Keep an experiment notebook in the repository's docs/ folder.

Example: fleet doc start "Faster search"
"""


def start(name: Name) -> None:
    """Make the notebook's folders and a first experiment.

    Example: fleet doc start "Faster search"
    """
    _announce(notebook.start(Notebook(Path.cwd()), name))


def expt(name: Name) -> None:
    """Add an experiment.

    Example: fleet doc expt "Smaller index"
    """
    _announce(notebook.add_experiment(Notebook(Path.cwd()), name))


def plan(n: Number, title: Title) -> None:
    """Add a plan: what you mean to do.

    Example: fleet doc plan 1 "Try a trie"
    """
    _add(n, "plans", title)


def finding(n: Number, title: Title) -> None:
    """Add a finding: what you saw.

    Example: fleet doc finding 1 "Parsing takes most of the time"
    """
    _add(n, "findings", title)


def ckpt(n: Number, title: Title) -> None:
    """Add a checkpoint: where the work stands.

    Example: fleet doc ckpt 1 "Trie built, not yet measured"
    """
    _add(n, "checkpoints", title)


def research(n: Number, topic: Annotated[str, typer.Argument(metavar="TOPIC", help="A few words, in quotes.")]) -> None:
    """Add a pair of files: a research question and its answer.

    Example: fleet doc research 1 "Succinct tries"
    """
    _add(n, "research", topic)


def review(n: Number, title: Title) -> None:
    """Add a review.

    Example: fleet doc review 1 "First version"
    """
    _add(n, "review", title)


def learn(
    n: Number,
    domain: Annotated[str, typer.Argument(metavar="DOMAIN", help="The folder under docs/learnings.")],
    title: Title,
) -> None:
    """Add a lasting lesson, and mark the experiment as graduated.

    Example: fleet doc learn 1 backend "Measure before indexing"
    """
    say(str(notebook.add_learning(Notebook(Path.cwd()), _experiment(n), domain, title)))


def list_experiments() -> None:
    """List the experiments.

    Example: fleet doc list
    """
    say(notebook.listing(Notebook(Path.cwd())))


def status(n: Number) -> None:
    """Show an experiment's state and files.

    Example: fleet doc status 1
    """
    say(notebook.status(_experiment(n)))


def resume(n: Number) -> None:
    """Show an experiment with its newest plan and checkpoint, in full.

    Example: fleet doc resume 1
    """
    say(notebook.resume(_experiment(n)))


COMMANDS = {
    "start": start,
    "expt": expt,
    "plan": plan,
    "finding": finding,
    "ckpt": ckpt,
    "research": research,
    "review": review,
    "learn": learn,
    "list": list_experiments,
    "status": status,
    "resume": resume,
}


def _experiment(n: str) -> Experiment:
    return notebook.find(Notebook(Path.cwd()), n)


def _add(n: str, kind: str, title: str) -> None:
    say(map(str, notebook.add_note(Notebook(Path.cwd()), _experiment(n), kind, title)))


def _announce(experiment: Experiment) -> None:
    say(str(experiment.folder))
    say(f'This is experiment {experiment.number}. Next: fleet doc plan {experiment.number} "TITLE"', aside=True)
