"""Detect how a project installs its dependencies and runs its tests, from its files. Nothing is run."""

import json
import os
import re
import shlex
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from fleet.base.files import read_text

_TEST_EXTRAS = ("dev", "test", "tests", "testing")
_HOOKS = ".pre-commit-config.yaml"
_PRE_COMMIT = re.compile(r"pre[-_]commit(-uv)?(?![\w-])")
_LIMIT = 2**20


class Commands(NamedTuple):
    """A project's set-up and test commands. Only `setup` has the network, so it must fetch all that `test` needs."""

    setup: str | None = None
    test: str | None = None


def _head_start(build: str) -> str:
    """Return a step of set-up that may fail: jobs reuse what it builds, but their task may be to mend the build."""
    return f"{{ {build} || true; }}"


_BY_MANIFEST = {
    "Cargo.toml": Commands(f"cargo fetch && {_head_start('cargo test --no-run')}", "cargo test --offline"),
    "go.mod": Commands(f"go mod download && {_head_start('go test -exec=true ./...')}", "go test -count=1 ./..."),
}


def detect(top: Path) -> Commands:
    """Return the commands of the project in `top`, joined if it has several languages.

    make, CMake and Meson are the last resort, in that order, since each is often driven by the tools before it.
    """
    found = [_python(top), _node(top), *(commands for name, commands in _BY_MANIFEST.items() if (top / name).exists())]
    found.append(_jvm(top))
    if not any(each.test for each in found):
        found.append(Commands(test=make) if (make := _make(top)) else _native(top))
    setup = " && ".join(each.setup for each in found if each.setup)
    test = " && ".join(each.test for each in found if each.test)
    return Commands(setup or None, test or None)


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
        hooks = _pre_commit_options(file) if (top / _HOOKS).exists() else None
        wanted += [option for option in hooks or () if option not in wanted]
        setup, test = " ".join(["uv sync --frozen", *wanted]), "uv run --no-sync pytest"
        if has_tests and 'name = "pytest"' not in _text(top / "uv.lock"):
            setup += " && uv pip install pytest"
        if has_tests and hooks is not None:
            setup += " && uv run --no-sync pre-commit install-hooks"
            test += " && uv run --no-sync pre-commit run --all-files"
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


def _pre_commit_options(pyproject: dict[str, Any]) -> list[str] | None:
    """Return the options with which `uv sync` installs pre-commit. None if the project does not depend on it."""
    tables = {
        "--group": _lookup(pyproject, "dependency-groups"),
        "--extra": _lookup(pyproject, "project", "optional-dependencies"),
    }
    for option, table in tables.items():
        for name, needs in table.items() if isinstance(table, dict) else ():
            if isinstance(needs, list) and any(_PRE_COMMIT.match(str(need)) for need in needs):
                return [] if (option, name) == ("--group", "dev") else [f"{option} {shlex.quote(name)}"]
    return None


def _node(top: Path) -> Commands:
    if not (top / "package.json").exists():
        return Commands()
    file = _parsed(top / "package.json", json.loads)
    named = str(file.get("packageManager")).partition("@")[0]
    locks = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "package-lock.json": "npm", "bun.lock": "bun"}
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
    test = "bun run test" if manager == "bun" else f"{manager} test"  # `bun test` would ignore the script
    return Commands(setup, test if has_tests else None)


def _jvm(top: Path) -> Commands:
    """Maven and Gradle fetch a part of what tests need only as they run them, so set-up runs the tests too."""
    if (top / "pom.xml").exists():
        maven = _wrapper(top, "mvnw") or "mvn"
        # Maven notes which mirror each file came from, and will not use it in a job that lacks that mirror's settings.
        # With no sandbox it keeps to the user's own home, so the job's has no .m2.
        forget = "mkdir -p ~/.m2 && find ~/.m2 -name _remote.repositories -delete"
        clean = f"{maven} -B clean"  # or a resource that a worker deletes would live on in target/
        setup = f"{maven} -B test -Dmaven.test.failure.ignore && {clean} && {forget}"
        return Commands(setup, f"{maven} -B --offline test")
    if any((top / f"{name}.gradle{kotlin}").exists() for name in ("build", "settings") for kotlin in ("", ".kts")):
        gradle = f"{_wrapper(top, 'gradlew') or 'gradle'} --no-daemon"
        return Commands(f"{gradle} testClasses && {_head_start(f'{gradle} test')}", f"{gradle} --offline test")
    return Commands()


def _wrapper(top: Path, name: str) -> str | None:
    """Return the command for a build tool's wrapper script, if the project has one."""
    if not (top / name).is_file():
        return None
    return f"./{name}" if os.access(top / name, os.X_OK) else f"sh {name}"


def _native(top: Path) -> Commands:
    """Return the commands of a CMake or Meson project that has tests. Each test command builds first."""
    is_built = any((top / "build" / name).exists() for name in ("CMakeCache.txt", "meson-private"))
    # Git is told to ignore all of the folder, so it must not be one that holds the project's own files.
    folder = "build" if is_built or not os.path.lexists(top / "build") else "build-fleet"
    if re.search(r"(?im)^\s*(enable_testing\s*\(|include\s*\(\s*CTest\s*\))", _text(top / "CMakeLists.txt")):
        configure, build = f"cmake -S . -B {folder}", f"cmake --build {folder} --parallel 4"
        test = f"ctest --test-dir {folder} --output-on-failure --no-tests=error"
        setup = f"{configure} -DFETCHCONTENT_UPDATES_DISCONNECTED=ON && echo '*' > {folder}/.gitignore"
        # A build alone would miss a new file that file(GLOB) finds, and a changed one that file(COPY) copies.
        return Commands(f"{setup} && {_head_start(build)}", f"{configure} && {build} && {test}")
    if re.search(r"(?m)^\s*(test\s*\(|subdir\s*\(\s*'tests?')", _text(top / "meson.build")):
        build = _head_start(f"meson compile -C {folder}")
        return Commands(f"meson setup {folder} && {build}", f"meson test -C {folder} --print-errorlogs")
    return Commands()


def _make(top: Path) -> str | None:
    rules = "\n".join(_text(top / name) for name in ("GNUmakefile", "makefile", "Makefile"))
    if rules.lstrip().startswith("# CMAKE generated"):  # of a build in the source tree, so no checkout has it
        return None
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
