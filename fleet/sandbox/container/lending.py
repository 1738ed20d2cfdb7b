"""What a container borrows from this machine, read-only: fleet's Python, and an agent CLI that the image lacks."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Collection, Mapping, Sequence

from fleet.sandbox import system
from fleet.sandbox.environment import search_path
from fleet.sandbox.filesystem import FileNode
from fleet.sandbox.paths import clean, find_program, parents, within, within_any
from fleet.sandbox.toolchains import CODEX_RELEASE, PYTHON, node_modules_of

OWN = "/.fleet"  # in the container: all that fleet adds to the image
LENT_PYTHON, PROGRAMS, _HOST = f"{OWN}/python", f"{OWN}/bin", f"{OWN}/host"
_AGENTS_TOOLS = ("bash", "rg", "fd", "fdfind")  # a CLI runs commands in the first, and searches with the others

Lacks = Callable[[Sequence[str]], Collection[str]]  # says which of these programs and paths the image does not have


def lend_python() -> tuple[list[str], dict[str, FileNode]]:
    """Return the command that runs fleet's Python in any image, and the files that it needs there.

    It runs under this machine's loader and libraries, at paths of their own, so the image's C library does not matter.
    """
    with open("/proc/self/maps") as maps:
        loaded = {line.split(maxsplit=5)[-1].strip().removesuffix(" (deleted)") for line in maps}
    loaders = [path for path in loaded if os.path.basename(path).startswith(("ld-", "ld64.so"))]
    shared = (path for path in loaded if os.path.basename(path).startswith(("ld-", "libc.so", "libpython")))
    libraries = sorted(set(map(os.path.dirname, shared)))
    paths = {PYTHON, *libraries, os.path.realpath(sysconfig.get_path("stdlib"))}
    if not within_any(prefix := os.path.realpath(sys.base_prefix), system.FOLDERS):
        paths.add(f"{prefix}/lib")  # as in conda, where its modules find their libraries
    loader = [_HOST + loaders[0], "--library-path", ":".join(_HOST + each for each in libraries)] if loaders else []
    command = [*loader, _HOST + PYTHON]
    return command, {**_aside(paths), LENT_PYTHON: _launcher(command)}


def lend_agent(name: str, launcher: Mapping[str, str], lacks: Lacks) -> dict[str, FileNode]:
    """Return the files that put an agent CLI and its tools in PROGRAMS, if the image has none of its own.

    These start themselves again, which a program under another loader cannot. So they use the image's libraries, and
    only those that it lacks are lent.
    """
    folders = search_path(launcher)
    commands = {each: command for each in (name, *_AGENTS_TOOLS) if (command := _command(each, folders))}
    libraries = {each: _libraries(command[0]) for each, command in commands.items()}
    missing = lacks([*commands, *sorted({path for paths in libraries.values() for path in paths})])
    nodes: dict[str, FileNode] = {}
    for each in commands.keys() & missing:
        nodes[f"{PROGRAMS}/{each}"] = _launcher([_HOST + word for word in commands[each]])
        own = [path for path in libraries[each] if not within_any(path, system.FOLDERS)]  # found from its own place
        nodes |= _aside({*map(_installation, commands[each]), *own})
        for path in libraries[each]:
            if path in missing and path not in own:
                nodes[path] = FileNode("bind", os.path.realpath(path))
    return nodes


def _command(name: str, folders: Sequence[str]) -> list[str]:
    """Return the real path of a program on PATH, after that of Node if it is a script for Node."""
    if not (found := find_program(name, folders)):
        return []
    with open(found, "rb") as file:
        is_for_node = name != "node" and re.match(rb"#!.*\bnode\b", file.readline(200))
    return [*(_command("node", folders) if is_for_node else []), os.path.realpath(found)]


def _installation(program: str) -> str:
    """Return the folder that holds a program's other files, or the program if it stands alone."""
    releases = (above for above in list(parents(program))[:2] if os.path.isdir(f"{above}/{CODEX_RELEASE}"))
    return node_modules_of(program) or next(releases, program)


def _libraries(program: str) -> list[str]:
    """Return the loader and the shared libraries of one of the user's programs. A script has none."""
    listed = subprocess.run(["ldd", program], env={"PATH": os.defpath}, capture_output=True).stdout
    return [clean(path) for path in re.findall(r"^\s*(?:\S+ => )?(/.*) \(0x", os.fsdecode(listed), re.MULTILINE)]


def _aside(paths: Collection[str]) -> dict[str, FileNode]:
    """Show paths below a folder of fleet's, where they cover nothing of the image's."""
    outermost = (path for path in paths if not any(path != other and within(path, other) for other in paths))
    return {_HOST + path: FileNode("bind", os.path.realpath(path)) for path in outermost}


def _launcher(command: Sequence[str]) -> FileNode:
    return FileNode("text", f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
