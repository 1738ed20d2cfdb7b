"""Detect how a project installs its dependencies and runs its tests, from its files. Nothing is run."""

import json
import re
import shlex
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from fleet.base.files import read_text

_TEST_EXTRAS = ("dev", "test", "tests", "testing")
_LIMIT = 2**20


class Commands(NamedTuple):
    """A project's set-up and test commands. Only `setup` has the network, so it must fetch all that `test` needs."""

    setup: str | None = None
    test: str | None = None


_BY_MANIFEST = {
    "Cargo.toml": Commands("cargo fetch", "cargo test --offline"),
    "go.mod": Commands("go mod download", "go test -count=1 ./..."),
}


def detect(top: Path) -> Commands:
    """Return the commands of the project in `top`, joined if it has several languages. make is the last resort."""
    found = [_python(top), _node(top), *(commands for name, commands in _BY_MANIFEST.items() if (top / name).exists())]
    setup = " && ".join(each.setup for each in found if each.setup)
    test = " && ".join(each.test for each in found if each.test)
    return Commands(setup or None, test or _make(top))


def _python(top: Path) -> Commands:
    file = _parsed(top / "pyproject.toml", tomllib.loads)
    requirements = [
        path.name
        for path in sorted(top.glob("requirements*.txt"))
        if path.stem.removeprefix("requirements").lstrip("-_") in ("", *_TEST_EXTRAS)
    ]
    extras = [name for name in _TEST_EXTRAS if _lookup(file, "project", "optional-dependencies", name)]
    groups = [name for name in _TEST_EXTRAS if _lookup(file, "dependency-groups", name)]
    is_package = "project" in file or "build-system" in file or (top / "setup.py").exists()
    patterns = ("test_*.py", "test*/**/test_*.py", "test*/**/*_test.py", "conftest.py", "pytest.ini")
    has_tests = _lookup(file, "tool", "pytest") or any(any(top.glob(pattern)) for pattern in patterns)

    if (top / "uv.lock").exists():
        wanted = [*(f"--extra {name}" for name in extras), *(f"--group {name}" for name in groups if name != "dev")]
        setup, test = " ".join(["uv sync --frozen", *wanted]), "uv run --no-sync pytest"
        if has_tests and 'name = "pytest"' not in _text(top / "uv.lock"):
            setup += " && uv pip install pytest"
    elif (top / "poetry.lock").exists() or _lookup(file, "tool", "poetry"):
        setup, test = " ".join(["poetry install", *(f"--extras {name}" for name in extras)]), "poetry run pytest"
        if has_tests and "pytest" not in _text(top / "pyproject.toml"):
            setup += " && poetry run pip install pytest"
    elif is_package or requirements or has_tests:
        wanted = [word for name in requirements for word in ("-r", name)]
        if is_package:
            wanted += ["-e", f".[{','.join(extras)}]" if extras else "."]
        wanted += [each for name in groups for each in file["dependency-groups"][name] if isinstance(each, str)]
        wanted += ["pytest"] if has_tests and "pytest" not in wanted else []
        setup = f"python3 -m venv .venv && .venv/bin/python -m pip install {shlex.join(wanted)}"
        test = ".venv/bin/python -m pytest"
    else:
        return Commands()
    return Commands(setup, test if has_tests else None)


def _node(top: Path) -> Commands:
    if not (top / "package.json").exists():
        return Commands()
    file = _parsed(top / "package.json", json.loads)
    named = str(file.get("packageManager")).partition("@")[0]
    locks = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "package-lock.json": "npm"}
    locked = [manager for name, manager in locks.items() if (top / name).exists()]
    manager = named if named in locks.values() else next(iter(locked), "npm")
    if manager not in locked:
        setup = f"{manager} install"
    elif manager == "yarn" and (top / ".yarnrc.yml").exists():
        setup = "yarn install --immutable"
    else:
        setup = "npm ci" if manager == "npm" else f"{manager} install --frozen-lockfile"
    script = _lookup(file, "scripts", "test")
    has_tests = isinstance(script, str) and "no test specified" not in script
    return Commands(setup, f"{manager} test" if has_tests else None)


def _make(top: Path) -> str | None:
    rules = "\n".join(_text(top / name) for name in ("GNUmakefile", "makefile", "Makefile"))
    targets = (target for target in ("test", "check") if re.search(rf"^{target}[ \t]*:(?!:?=)", rules, re.MULTILINE))
    return next((f"make {target}" for target in targets), None)


def _text(path: Path) -> str:
    return (read_text(path.resolve(), _LIMIT) or "").removeprefix("\ufeff")


def _parsed(path: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
    """Return a manifest's top-level table, which is empty if the file is missing or broken."""
    try:
        value = parse(_text(path))
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _lookup(value: Any, *keys: str) -> Any:
    """Return `value[key][key]...`, or None if that path does not exist."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
