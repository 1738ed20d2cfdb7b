"""Find the files that a command names, by reading it as a shell would. Nothing is run."""

import os
import re
from collections.abc import Iterator
from itertools import chain, dropwhile, pairwise
from pathlib import Path

from fleet.base.shell import simple_commands
from fleet.spec.paths import resolve
from fleet.spec.plan import Command

_SHELLS = ("sh", "bash", "dash", "zsh")
_INTERPRETER = re.compile(r"(ba|da|z|k)?sh|fish|source|\.|python[\d.]*|node|tsx|ruby|perl|php|Rscript")
# Words that come before the program in a command: assignments, options, keywords and wrappers.
_BEFORE_PROGRAM = re.compile(r"\w+=.*|-.*|\d+[smh]?|[!{]|if|then|else|do|env|exec|nice|nohup|sudo|time|timeout|uv|run")
_RECIPES = {
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "just": ("justfile", "Justfile"),
    **dict.fromkeys(("npm", "pnpm", "yarn"), ("package.json",)),
}


def named_files(command: Command | None, folder: Path) -> list[Path]:
    """Return the existing files that a command, run in `folder`, names. A link is listed with its target."""
    words = list(chain(*_commands(command)))
    folders = [folder, *(folder / after for word, after in pairwise(words) if word == "cd")]
    files: dict[Path, None] = {}
    for word in words:
        word = _relative(word)
        for name in dict.fromkeys((word, word.partition("=")[2], word.partition("::")[0])):
            for path in (base / os.path.expanduser(name) for base in folders):
                if os.path.isfile(path):
                    files[resolve(str(path.parent), folder) / path.name] = None
                    files[resolve(str(path), folder)] = None
    return list(files)


def named_paths(command: Command | None, workdir: Path) -> list[Path]:
    """Return the existing files and folders that a command names, links resolved. It looks inside each argument too."""
    inside = (word for part in command or () for each in simple_commands(part) for word in each.words)
    values = (word.rpartition("=")[2] for word in (*(command or ()), *inside))
    words = [_relative(re.sub(r"^\$\{?HOME\}?/", "~/", value)) for value in values]
    found = (resolve(name, workdir) for name in (*words, *map(str, named_files(command, workdir))) if name)
    return [path for path in dict.fromkeys(found) if os.path.exists(path)]


def recipes(command: Command | None, folder: Path) -> list[Path]:
    """Return the files that define a command which does not name them: a Makefile for `make`, or the module of `-m`."""
    words, names = list(chain(*_commands(command))), []
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        if word == "cd" or (word == "-C" and "make" in words):
            folder = resolve(_relative(after), folder)
        elif word == "-m" and "python" in before and re.fullmatch(r"\w+(\.\w+)*", after):
            module = after.replace(".", "/")
            names += [f"{module}.py", f"{module}/__main__.py"]
        names += _RECIPES.get(word, ())
    return [folder / name for name in names if os.path.isfile(folder / name)]


def named_scripts(command: Command | None, folder: Path) -> Iterator[Path]:
    """Yield the files that a command, run in `folder`, would execute or hand to an interpreter, existing or not."""
    for written in _commands(command):
        if not (words := list(dropwhile(_BEFORE_PROGRAM.fullmatch, written))):
            continue
        program, *arguments = words
        operands = [word for word in arguments if not word.startswith("-")][:1]
        scripts = [program] if "/" in program or program.endswith(".py") else []
        if program == "cd" and operands:
            folder = resolve(_relative(operands[0]), folder)
        elif _INTERPRETER.fullmatch(os.path.basename(program)) and operands:
            is_code = {"-c", "-m"} & set(arguments[: arguments.index(operands[0])])
            scripts += [] if is_code else operands
        yield from (resolve(name, folder) for name in map(_relative, scripts) if not re.search("[$`*<>(]", name))


def _relative(word: str) -> str:
    """Drop a leading `$PWD/` or `$FLEET_ROOT/`."""
    return re.sub(r"^\$\{?(?:PWD|FLEET_ROOT)\}?/", "", word)


def _commands(command: Command | None) -> list[list[str]]:
    """Return the words of each simple command: of the script in `sh -c SCRIPT`, or else of the command itself."""
    argv = list(command or ())
    if len(argv) < 3 or Path(argv[0]).name not in _SHELLS or not re.fullmatch("-[a-z]*c", argv[1]):
        return [argv]
    *commands, last = (each.words for each in simple_commands(argv[2]))
    return [*commands, last + argv[3:]]
