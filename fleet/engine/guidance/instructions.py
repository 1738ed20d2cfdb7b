"""The instructions that each CLI would find in a repository by itself, and when it would load them."""

import contextlib
import posixpath
import re
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from wcmatch import glob
from wcmatch._wcparse import PatternLimitException

from fleet.agents.data import Data
from fleet.agents.provider import NestedInstructions
from fleet.base.jsonc import to_json
from fleet.base.project_files import ProjectFiles
from fleet.engine.guidance import front_matter

if TYPE_CHECKING:
    from markdown_it.token import Token

COMMON = ("AGENTS.md", "CLAUDE.md", "GEMINI.md")  # every CLI gets these, from the top and from where it starts
_PERSONAL = {
    "claude": ("CLAUDE.local.md", ".claude/CLAUDE.md"),
    **dict.fromkeys(("codex", "pi"), ("AGENTS.override.md",)),
}
RULES = ".claude/rules"
_GLOB = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE
_MENTION = re.compile(r"(?<!\S)@((?:\\ |[^\s\\])+)")
_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)


class Instructions(NamedTuple):
    at_start: str
    nested: tuple[NestedInstructions, ...] = ()


class _File(NamedTuple):
    """A file that a CLI loads: at the start, or else with the first path below `folder` that matches `pattern`."""

    path: str
    text: str
    folder: str | None = None
    pattern: str = ""


def instructions_for(provider: str, files: ProjectFiles, workdir: str) -> Instructions:
    """Return a CLI's instructions, each file once. It starts in `workdir`, a path from the top."""
    search = _Search(files, workdir)
    found = list(_SEARCHES[provider](search))
    own = [file for file in found if file.folder is None]
    taken = {files.resolve(file.path) for file in own}
    common = [search.file(folder, name) for folder in dict.fromkeys(("", workdir)) for name in COMMON]
    # Its own come last, where they overrule the others.
    at_start = _by_text([*(file for file in common if files.resolve(file.path) not in taken), *own])
    later = [file for file in found if file.folder is not None and file.text.strip() not in at_start]
    sections = _by_text(later)
    folders = defaultdict(list)  # hundreds of folders may import one text, and each job saves all this
    for file in later:
        if text := file.text.strip():
            folders[file.pattern, sections[text]].append(file.folder or "")
    nested = (NestedInstructions(tuple(dict.fromkeys(each)), *key) for key, each in folders.items())
    return Instructions("\n\n".join(at_start.values()), tuple(nested))


def usual_files(provider: str) -> tuple[str, ...]:
    """Return the names of the files that people most often keep for a CLI, and not always in git."""
    return (*COMMON, *_PERSONAL.get(provider, ())) if provider in CLIS else ()


def _by_text(found: Iterable[_File]) -> dict[str, str]:
    """Return a section with a heading for each different text."""
    sections: dict[str, str] = {}
    for file in found:
        if text := file.text.strip():
            path = file.path.encode(errors="replace").decode()  # a name need not be UTF-8
            sections.setdefault(text, f"Instructions from the repository's {path}:\n\n{text}")
    return sections


class _Search:
    """The five CLIs' searches for their files."""

    def __init__(self, files: ProjectFiles, workdir: str) -> None:
        self.files = files
        self._mentions, self._without_comments = cache(_mentions), cache(_without_comments)  # parsing is slow
        parts = PurePosixPath(workdir).parts
        self.above = ["/".join(parts[:n]) for n in range(len(parts) + 1)]  # from the top down to where it starts

    def claude(self) -> Iterator[_File]:
        names: tuple[str, ...] = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
        if not any(self.file(folder, name).text for folder in self.above for name in names):
            names += ("AGENTS.md", ".claude/AGENTS.md")
        excluded = _regex(each.text for each in self._settings(".claude/settings.json")["claudeMdExcludes"].items)
        for folder in (*self.above, *self._others((*names, ".claude", RULES))):
            for file in self._claude_files(folder, names):
                if not re.match(excluded, str(self.files.top / file.path)):
                    yield file

    def _claude_files(self, folder: str, names: Iterable[str]) -> Iterator[_File]:
        when = None if folder in self.above else folder
        rules = [path for path in self.files.below(posixpath.join(folder, RULES)) if path.endswith(".md")]
        for path in (*(posixpath.join(folder, name) for name in names), *rules):
            for file in self._with_imports(path, depth=4):
                fields, body = front_matter.split(file.text)
                pattern = _pattern(Data(fields)["paths"]) if path in rules else ""
                yield _File(file.path, self._without_comments(body), folder if pattern else when, pattern)

    def codex(self) -> Iterator[_File]:
        try:
            settings = Data(tomllib.loads(self.files.text(".codex/config.toml")))
        except (ValueError, RecursionError):
            settings = Data()
        names = ("AGENTS.override.md", "AGENTS.md", *(n.text for n in settings["project_doc_fallback_filenames"].items))
        for folder in self.above:
            yield from self._first(folder, names)

    def pi(self) -> Iterator[_File]:
        yield self.file(self.above[-1], ".pi/APPEND_SYSTEM.md")
        for folder in self.above:
            yield from self._first(folder, ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD"))

    def gemini(self) -> Iterator[_File]:
        chosen = self._settings(".gemini/settings.json")["context"]["fileName"]
        names = [*filter(None, (each.text for each in (chosen, *chosen.items))), "GEMINI.md"]
        for folder in (*self.above, *self._others(names)):
            for name in names:
                for file in self._with_imports(posixpath.join(folder, name), depth=5):
                    yield file._replace(folder=None if folder in self.above else folder)

    def opencode(self) -> Iterator[_File]:
        names = ("AGENTS.md", "CLAUDE.md", "CONTEXT.md")
        first = next((name for name in names if any(self.file(folder, name).text for folder in self.above)), names[0])
        yield from (self.file(folder, first) for folder in self.above)
        for folder in self.above:
            for name in ("opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"):
                for listed in self._settings(posixpath.join(folder, name))["instructions"].items:
                    wanted = posixpath.normpath(posixpath.join(glob.escape(folder), listed.text))
                    paths = list(filter(re.compile(_regex([wanted])).match, self.files.paths)) or [wanted]
                    yield from (self.file("", path) for path in paths)
        for folder in self._others(names):
            yield from (file._replace(folder=folder) for file in self._first(folder, names))

    def file(self, folder: str, name: str) -> _File:
        path = posixpath.join(folder, name)
        return _File(path, self.files.text(path))

    def _first(self, folder: str, names: Iterable[str]) -> list[_File]:
        return [file for name in names if (file := self.file(folder, name)).text.strip()][:1]

    def _others(self, names: Iterable[str]) -> list[str]:
        """Return the folders that hold one of these files or folders, but for those on the way to the start."""
        holder = re.compile(rf"(.*?)/(?:{'|'.join(map(re.escape, names))})(?:/|$)")
        found = {match[1] for path in self.files.paths if (match := holder.match(path))}
        return sorted(found - {*self.above, ".claude"})

    def _with_imports(self, path: str, depth: int) -> list[_File]:
        """Return a file, and those that it imports with `@path`, down to `depth` imports away."""
        found: dict[str, _File] = {}
        pending = [(path, depth)]
        while pending:
            name, left = pending.pop(0)
            if (real := self.files.resolve(name)) and real not in found and (text := self.files.text(real)):
                found[real] = _File(name if name == path else real, text)
                for mention in self._mentions(text) if left else ():
                    beside = (posixpath.join(posixpath.dirname(each), mention) for each in (real, name))
                    pending += ((each, left - 1) for each in dict.fromkeys(beside))
        return list(found.values())

    def _settings(self, path: str) -> Data:
        try:
            return Data.parse(to_json(self.files.text(path)))
        except (ValueError, RecursionError):
            return Data()


_SEARCHES: dict[str, Callable[[_Search], Iterable[_File]]] = {
    "claude": _Search.claude,
    "codex": _Search.codex,
    "pi": _Search.pi,
    "gemini": _Search.gemini,
    "opencode": _Search.opencode,
}
CLIS = tuple(_SEARCHES)


def _blocks(text: str) -> "list[Token]":
    from markdown_it import MarkdownIt  # slow, and most launches do not get here

    return MarkdownIt().disable("inline").parse(text)


def _mentions(text: str) -> list[str]:
    """Return the paths that Markdown names with `@`, outside code and comments."""
    paths: list[str] = []
    for block in _blocks(text) if "@" in text else ():
        if block.type == "html_block":
            prose = _COMMENT.sub(" ", block.content)
        elif block.type == "inline":  # its source, since emphasis would eat the underscores in a path
            prose = re.sub(r"(`{1,9}).*?\1", " ", _COMMENT.sub(" ", block.content), flags=re.DOTALL)
        else:
            continue
        for mention in _MENTION.findall(re.sub(r"[*_(\[]{1,9}@", " @", prose)):
            path = mention.replace("\\ ", " ").partition("#")[0]
            paths += path, path.rstrip(".,;:!?)]*_")
    return list(dict.fromkeys(paths))


def _without_comments(text: str) -> str:
    """Remove the HTML comments that stand on lines of their own, which claude keeps from its model."""
    lines = re.split(r"\r\n?|\n", text)
    for block in reversed(_blocks(text) if "<!--" in text else ()):
        if block.type == "html_block" and block.map and block.content.lstrip().startswith("<!--"):
            lines[block.map[0] : block.map[1]] = [_COMMENT.sub("", block.content).strip()]
    return "\n".join(lines)


def _pattern(paths: Data) -> str:
    """Return a regular expression for a rule's `paths`, which are read as in .gitignore. Empty means every path."""
    entries = [word.strip() for each in (paths, *paths.items) for word in re.split(r",(?![^{]*\})", each.text)]
    globs = [entry.removesuffix("/**").removeprefix("./") for entry in entries if entry]
    if all(each == "**" for each in globs):
        return ""
    pattern = "(?!)"
    for each in globs:
        name = each.removeprefix("!").rstrip("/")
        name = name.lstrip("/") if "/" in name else f"**/{name}"
        matches = _regex([name, f"{name}/**"])
        pattern = f"(?!{matches})(?:{pattern})" if each.startswith("!") else f"{pattern}|{matches}"
    return pattern


def _regex(globs: Iterable[str]) -> str:
    """Return a regular expression for any of the globs. One that is broken, or has endless braces, matches nothing."""
    found = []
    for each in globs:
        with contextlib.suppress(PatternLimitException, re.error):
            found += [re.compile(regex).pattern for regex in glob.translate(each, flags=_GLOB)[0]]
    return "|".join(found) or "(?!)"
