"""Read from a program.md how its experiments are run and judged. Nothing is run, and what is in doubt is left out."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from fleet.base.files import read_text

T = TypeVar("T")

_LIMIT = 2**18
_LONGEST_LINE = 2000
_FENCED = re.compile(r"(?ms)^[ \t]*+```[^\n]*+\n(.*?)^[ \t]*+```")
_PREPARES = re.compile(r"(?:cd|export|source) ")  # a line on which the next ones depend
_NEGATION = re.compile(r"(?i)\b(?:not|never|cannot|no|without|avoid|forbidden|prohibited|off.limits)\b|n['\u2019]t\b")
_RUNNER = re.compile(
    r"(?:\w+=\S* |timeout \w+ |(?:cd|export|source) [^&]++&& )*+(?:\./|(?:(?:uv|poetry|npm|cargo|go) run"
    r"|(?:\S*/)?python[0-9.]*|torchrun|bash|sh|node|make|Rscript|julia) )"
)
_TO_A_LOG = re.compile(r"\s(?:(?:[12&]?>&?|\|\s*tee\b)[^;|&>#]*+)++(?:&\s*)?(?:#.*)?$|\s#.*")
_PLACEHOLDER = re.compile(r"[<\[{]")
_NO_EXPERIMENT = re.compile(r"(?i)prep|setup|install|download|build|clean|plot|lint|test|check")
_MEASURES = re.compile(r"(?i)eval|bench|score|measure")
_NAME = r"[A-Za-z_][\w./@-]*+(?<!\.)|[A-Za-z_]\w*+"
_LOWER, _HIGHER = r"minimi[sz](?:e|ing)|lowest|smallest", r"maximi[sz](?:e|ing)|highest|largest"
_GOALS = (
    rf"(?i)\b(?P<word>{_LOWER}|{_HIGHER}) (?:the |possible )*+(?P<name>{_NAME})",
    rf"(?i)(?:(?P<name>{_NAME})[ ,:(]++)?\b(?P<word>lower|smaller|higher|larger) is better",
)
_WISH = re.compile(rf"(?i)\b(?:improve|optimi[sz]e|reduce|lower|decrease|increase|raise|make|get) (?:the )?({_NAME})")
_SCORE = re.compile(r"(?i)\b(?:score|metric|print|output)")
_PATH = r"(?=[\w-]*+(?:/|\.[\w./]))[\w./-]*[\w/]"  # with a suffix or a slash, unlike a word
_EDITS = re.compile(
    r"(?i)(?<!if you )\b(?:edit|modify|change|tune|improve|optimi[sz]e|rewrite) "
    r"(?:only |the file |the files |\w+ in )*+"
    rf"({_PATH}(?:(?:, and |, | and | or ){_PATH})*)"
)


class Metric(NamedTuple):
    """A number that the eval prints under a name."""

    name: str
    regex: str | None  # that finds it, unless `problem.metric` does


class Guess(NamedTuple):
    """What a program.md says. A field is empty where it says nothing, or several things."""

    command: str | None
    commands: list[str]  # all that it may be
    metric: Metric | None
    direction: str | None
    mutable: list[str]
    home_folders: list[str]  # that it names, such as ~/.cache/data
    names_a_gpu: bool


def read_program(file: Path, workdir: Path) -> Guess:
    """Return what can be told from this file, and from the scripts in `workdir` that it says to run."""
    text = _text(file)
    clauses = list(_clauses(_FENCED.sub("", text)))
    allowed = [clause for clause, is_negated in clauses if not is_negated]
    quoted = [span for clause in allowed for span in re.findall(r"`([^`]+)`", clause)]
    forbidden = set(_edited((clause for clause, is_negated in clauses if is_negated), workdir))
    mutable = [name for name in dict.fromkeys(_edited(allowed, workdir)) if name not in forbidden]
    commands = _commands([*quoted, *_fenced_lines(text)], workdir)
    command = _only(commands) or _only(filter(_MEASURES.search, commands))
    if any(each != command and set(each.split()) & set(mutable) for each in commands):
        command = None  # it may only score what the other has trained, and would then never run an edit
    scripts = [_text(workdir / word) for word in (command or "").split() if _is_in(word, workdir)]
    metric, direction = _goal(list(map(_bare, allowed)), "\n".join([text, *scripts]))
    homes = list(dict.fromkeys(re.findall(r"(?<![\w/])~/[\w./-]*\w", text)))
    names_a_gpu = any(re.search(r"\b(?:GPU|CUDA)", clause) for clause in allowed)
    return Guess(command, commands, metric, direction, mutable, homes, names_a_gpu)


def _clauses(prose: str) -> Iterator[tuple[str, bool]]:
    """Yield each clause, and whether it is negated: by a word of its own, or by the line that leads its list."""
    is_under_a_ban = False
    for paragraph in re.split(r"\n(?=\s*+(?:[-*+] |\d+\. |#|\*\*))|\n\s*\n", re.sub(r"(?m)^#.*", "\\g<0>\n", prose)):
        line = " ".join(paragraph.split())[:_LONGEST_LINE]
        is_item = bool(re.match(r"[-*+] |\d+\. ", line))
        # No clause ends within backticks.
        clauses = re.findall(r"(?:`[^`]*+`|(?![.;!?]\**+ | \u2014 |, but ).)++", line)
        for clause in clauses:
            yield clause, (is_item and is_under_a_ban) or bool(_NEGATION.search(re.sub(r"`[^`]*`", "", clause)))
        if clauses and not is_item:
            is_under_a_ban = bool(_NEGATION.search(clauses[-1]))


def _fenced_lines(text: str) -> Iterator[str]:
    """Yield each line of the code blocks that no ban leads, after the `cd` and `export` lines that precede it."""
    parts = _FENCED.split(text)
    for prose, block in zip(parts[::2], parts[1::2], strict=False):
        if any(is_negated and clause.endswith(":") for clause, is_negated in list(_clauses(prose))[-1:]):
            continue
        before = ""
        for line in (line.strip().removeprefix("$ ")[:_LONGEST_LINE] for line in block.splitlines()):
            if _PREPARES.match(line) and "&&" not in line:
                before = f"{before}{_TO_A_LOG.sub('', line).strip()} && "[:_LONGEST_LINE]
            else:
                yield before + line


def _commands(texts: Iterable[str], workdir: Path) -> list[str]:
    """Return the commands that may be an experiment, without their redirections to a log."""
    commands = (_TO_A_LOG.sub("", text).strip() for text in texts if _RUNNER.match(text) and "\\" not in text)
    return [
        command
        for command in dict.fromkeys(commands)
        if not (_NO_EXPERIMENT.search(command.partition(" --")[0]) or _PLACEHOLDER.search(command))
        and all(_is_in(word, workdir) for word in command.split() if re.fullmatch(r"\./.*|.*\.(py|sh|m?js|R|jl)", word))
    ]


def _goal(clauses: list[str], sources: str) -> tuple[Metric | None, str | None]:
    """Return the metric and its direction. A wish to minimise counts only if it is about the score.

    Any wish about a second printed name leaves both in doubt: the one with a direction may only break ties.
    """
    metrics, directions, is_about_the_score = set[Metric](), set[str](), False
    for found in (found for clause in clauses for pattern in _GOALS for found in re.finditer(pattern, clause)):
        name, word = found["name"] or "", found["word"].lower()
        metric = _printed(name, sources) if name else None
        is_the_score = bool(metric) or name.lower() in ("score", "metric")
        if is_the_score or found[0].lower().endswith("is better"):
            is_about_the_score |= is_the_score or not name or bool(_SCORE.search(found.string))
            metrics.update(filter(None, [metric]))
            directions.add("minimize" if re.fullmatch(f"{_LOWER}|lower|smaller", word) else "maximize")
    wished = {_printed(name, sources) for name in set(_WISH.findall("\n".join(clauses)))} - {None}
    is_clear = is_about_the_score and len(metrics | wished) <= 1
    return (_only(metrics), _only(directions)) if is_clear else (None, None)


def _printed(name: str, sources: str) -> Metric | None:
    """Return how the eval prints this name, if a sample of its output or a string in its script shows that."""
    word = re.escape(name)
    if re.search(rf'METRIC {word}=|"{word}":(?! ?")', sources):
        return Metric(name, None)
    if found := re.search(rf"""(?m)(?:^|["'^]){word}( ?[:=])[ \t]*+[-+0-9{{%$"']""", sources):
        return Metric(name, rf"^{word}{found[1]}\s*(\S+)")
    return None


def _edited(clauses: Iterable[str], workdir: Path) -> Iterator[str]:
    """Yield the files and folders of `workdir` that these clauses speak of editing."""
    for clause in clauses:
        for names in _EDITS.findall(_bare(clause)):
            yield from (name.removeprefix("./") for name in re.findall(_PATH, names) if _is_in(name, workdir))


def _is_in(name: str, workdir: Path) -> bool:
    return not os.path.isabs(name) and ".." not in name and os.path.exists(workdir / name)


def _bare(markdown: str) -> str:
    return re.sub(r"[`*]", "", markdown)


def _only(values: Iterable[T]) -> T | None:
    found = list(values)
    return found[0] if len(found) == 1 else None


def _text(path: Path) -> str:
    return (read_text(path.resolve(), _LIMIT) or "").removeprefix("\ufeff").replace("\r\n", "\n")
