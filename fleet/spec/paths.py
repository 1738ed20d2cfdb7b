"""The paths that a plan names: resolved, and checked against this machine without changing it."""

import os
import re
import shlex
import tempfile
from collections.abc import Iterable, Iterator
from itertools import dropwhile, groupby, pairwise
from pathlib import Path

from fleet.base.layout import Layout
from fleet.spec import globs
from fleet.spec.plan import Command
from fleet.spec.problems import Findings, Unfit, quoted

_SHELLS = ("sh", "bash", "dash", "zsh")
_INTERPRETER = re.compile(r"(ba|da|z|k)?sh|fish|source|\.|python[\d.]*|node|tsx|ruby|perl|php|Rscript")
_LEADS_IN = re.compile(r"\w+=.*|-.*|\d+[smh]?|[!{]|if|then|else|do|env|exec|nice|nohup|sudo|time|timeout|uv|run")
_RECIPES = {
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "just": ("justfile", "Justfile"),
    **dict.fromkeys(("npm", "pnpm", "yarn"), ("package.json",)),
}


def resolve(text: str, folder: Path) -> Path:
    return Path(os.path.realpath(folder / os.path.expanduser(text)))


def holds_home(path: Path) -> bool:
    return resolve("~", path).is_relative_to(path)


def find_repository(start: Path) -> Path | None:
    return next((folder for folder in (start, *start.parents) if os.path.exists(folder / ".git")), None)


def granted(texts: Iterable[str], root: Path, place: str, findings: Findings) -> tuple[Path, ...]:
    """The paths of a `read` or `write` grant."""
    # Sockets in these answer through a read-only mount. (gettempdir would write a file to choose one.)
    shared = ("/run", "/var/run", "/proc", "/tmp", tempfile.tempdir or os.environ.get("TMPDIR") or "/tmp")
    paths = dict.fromkeys(resolve(text, root) for text in texts)
    for path in paths:
        if holds_home(path) or any(path == resolve(folder, root) for folder in shared):
            findings.refuse(place, f"granting {path} would defeat the sandbox", "name a folder inside it")
        elif path.is_relative_to(resolve(str(Layout(root).private), root)):
            findings.refuse(place, f"{path} is fleet's own state, which is hidden from workers", "remove it")
        elif place.endswith("write") and _is_fixed(path, Layout(root)):
            findings.refuse(place, f"{path} is read-only to workers, whatever they are granted", "name another folder")
        elif not os.path.exists(path):
            findings.refuse(place, f"{path} does not exist", "create it, or correct the path")
    return tuple(paths)


def _is_fixed(path: Path, layout: Layout) -> bool:
    """Of fleet's own entries, only something inside shared/ is the user's to give away."""
    own = any(path == entry if entry == layout.shared else path.is_relative_to(entry) for entry in layout.entries)
    return own or ".git" in path.parts


def checked_globs(patterns: Iterable[str], top: Path, place: str, findings: Findings) -> tuple[str, ...]:
    """The usable globs. One that names a folder under `top` stands for all below it."""
    usable = []
    for pattern in patterns:
        try:
            globs.check(pattern)
        except Unfit as unfit:
            findings.refuse(place, unfit.message, unfit.fix)
            continue
        name = globs.literal(pattern)
        if name and not name.endswith("/") and os.path.isdir(top / name) and not os.path.islink(top / name):
            pattern += "/"
        elif name is None and "[" in pattern and os.path.exists(top / pattern):
            escaped = globs.escape(pattern).replace("\\", "\\\\")
            findings.warn(place, f'{quoted(pattern)} does not match the path of that name; "{escaped}" does')
        usable.append(pattern)
    return tuple(dict.fromkeys(usable))


def named_files(command: Command | None, folder: Path) -> list[Path]:
    """The existing files that a command, run in `folder`, names. Links are listed with their targets."""
    words = _words(command or ())
    folders = [
        folder,
        *(folder / after for word, after in pairwise(words) if word == "cd"),
    ]
    files: dict[Path, None] = {}
    for word in words:
        word = _from_here(word)
        for name in dict.fromkeys((word, word.partition("=")[2], word.partition("::")[0])):
            for path in (base / os.path.expanduser(name) for base in folders):
                if os.path.isfile(path):
                    files[resolve(str(path.parent), folder) / path.name] = None
                    files[resolve(str(path), folder)] = None
    return list(files)


def recipes(command: Command | None, folder: Path) -> list[Path]:
    """The existing files that say what a command does, though it names them only as `make` or `python -m bench`."""
    words, names = _words(command or ()), []
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        if word == "cd" or (word == "-C" and "make" in words):
            folder = resolve(_from_here(after), folder)
        elif word == "-m" and "python" in before and re.fullmatch(r"\w+(\.\w+)*", after):
            module = after.replace(".", "/")
            names += [f"{module}.py", f"{module}/__main__.py"]
        names += _RECIPES.get(word, ())
    return [folder / name for name in names if os.path.isfile(folder / name)]


def named_scripts(command: Command | None, folder: Path) -> Iterator[Path]:
    """The files that a command, run in `folder`, would execute or hand to an interpreter, whether they exist or not."""
    for is_operator, part in groupby(_words(command or ()), key=lambda word: not word.strip(";&|()\n")):
        words = [] if is_operator else list(dropwhile(_LEADS_IN.fullmatch, part))
        if not words:
            continue
        program, *arguments = words
        operands = [word for word in arguments if not word.startswith("-")][:1]
        scripts = [program] if "/" in program or program.endswith(".py") else []
        if program == "cd" and operands:
            folder = resolve(_from_here(operands[0]), folder)
        elif _INTERPRETER.fullmatch(os.path.basename(program)) and operands:
            is_code = {"-c", "-m"} & set(arguments[: arguments.index(operands[0])])
            scripts += [] if is_code else operands
        yield from (resolve(name, folder) for name in map(_from_here, scripts) if not re.search("[$`*<>(]", name))


def _from_here(word: str) -> str:
    return re.sub(r"^\$\{?(?:PWD|FLEET_ROOT)\}?/", "", word)


def _words(command: Command) -> list[str]:
    if len(command) < 3 or Path(command[0]).name not in _SHELLS or not re.fullmatch("-[a-z]*c", command[1]):
        return list(command)
    lexer = shlex.shlex(command[2].replace("\\\n", ""), posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace = " \t\r"  # a newline ends a command
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:  # an apostrophe in a here-document, say
        words = re.findall(r"""[^\s;&|<>()"']+""", command[2])
    return [*words, *command[3:]]
