import pytest

from fleet.starters.detect import detect
from tests.support.git import write

PIP = "python3 -m venv .venv && .venv/bin/python -m pip install"
PYTEST = ".venv/bin/python -m pytest"
TESTS = {"tests/unit/test_a.py": ""}
NODE = {"package.json": '{"scripts": {"test": "vitest run"}}'}
CMAKE = {"CMakeLists.txt": "if(TESTS)\n  ENABLE_TESTING()\nendif()\n"}
HOOKED = '[dependency-groups]\ndocs = ["pre-commit-hooks"]\nlint = ["pre-commit>=4"]\n'
PROJECT = '[project]\nname = "a"\n[project.optional-dependencies]\ntest = ["pytest"]\ngpu = ["torch"]\n'


@pytest.mark.parametrize(
    ("files", "setup", "test"),
    [
        ({}, None, None),
        ({"pyproject.toml": "[tool.ruff]"}, None, None),
        ({"pyproject.toml": PROJECT}, f"{PIP} -e '.[test]'", None),
        ({"pyproject.toml": PROJECT, **TESTS}, f"{PIP} -e '.[test]' pytest", PYTEST),
        ({"pyproject.toml": '[dependency-groups]\ndev = ["a>=1", {}]', **TESTS}, f"{PIP} 'a>=1' pytest", PYTEST),
        ({"pyproject.toml": "[broken", "setup.py": "", **TESTS}, f"{PIP} -e . pytest", PYTEST),
        (
            {"requirements.txt": "", "requirements-dev.txt": "", "requirements-gpu.txt": "", "test_a.py": ""},
            f"{PIP} -r requirements-dev.txt -r requirements.txt pytest",
            PYTEST,
        ),
        (
            {"pyproject.toml": PROJECT, "uv.lock": 'name = "pytest"', **TESTS},
            "uv sync --frozen --extra test",
            "uv run --no-sync pytest",
        ),
        ({"uv.lock": "", **TESTS}, "uv sync --frozen && uv pip install pytest", "uv run --no-sync pytest"),
        (
            {"pyproject.toml": '[tool.poetry.dependencies]\npytest = "*"', **TESTS},
            "poetry install",
            "poetry run pytest",
        ),
        (NODE, "npm install", "npm test"),
        ({**NODE, "package-lock.json": ""}, "npm ci", "npm test"),
        ({**NODE, "pnpm-lock.yaml": ""}, "pnpm install --frozen-lockfile", "pnpm test"),
        ({**NODE, "yarn.lock": ""}, "yarn install --frozen-lockfile", "yarn test"),
        ({**NODE, "yarn.lock": "", ".yarnrc.yml": ""}, "yarn install --immutable", "yarn test"),
        ({"package.json": '{"packageManager": "pnpm@9.0.0"}', "yarn.lock": ""}, "pnpm install", None),
        ({"package.json": '{"scripts": {"test": "echo Error: no test specified"}}'}, "npm install", None),
        ({"package.json": "[1"}, "npm install", None),
        ({**NODE, "bun.lock": ""}, "bun install --frozen-lockfile", "bun run test"),
        ({"Cargo.toml": "", **CMAKE}, "cargo fetch && { cargo test --no-run || true; }", "cargo test --offline"),
        (
            {"pyproject.toml": HOOKED, "uv.lock": 'name = "pytest"', ".pre-commit-config.yaml": "", **TESTS},
            "uv sync --frozen --group lint && uv run --no-sync pre-commit install-hooks",
            "uv run --no-sync pytest && uv run --no-sync pre-commit run --all-files",
        ),
        (
            {"pyproject.toml": HOOKED, "uv.lock": 'name = "pytest"', **TESTS},
            "uv sync --frozen",
            "uv run --no-sync pytest",
        ),
        (
            {"uv.lock": 'name = "pytest"', ".pre-commit-config.yaml": "", **TESTS},
            "uv sync --frozen",
            "uv run --no-sync pytest",
        ),
        (
            {"pom.xml": "", "build.gradle": ""},
            "mvn -B test -Dmaven.test.failure.ignore && mvn -B clean"
            " && mkdir -p ~/.m2 && find ~/.m2 -name _remote.repositories -delete",
            "mvn -B --offline test",
        ),
        (
            {"settings.gradle.kts": "", "gradlew": ""},
            "sh gradlew --no-daemon testClasses && { sh gradlew --no-daemon test || true; }",
            "sh gradlew --no-daemon --offline test",
        ),
        (
            {**CMAKE, "Makefile": "# CMAKE generated file\ntest:\n", "build/CMakeCache.txt": ""},
            "cmake -S . -B build -DFETCHCONTENT_UPDATES_DISCONNECTED=ON && echo '*' > build/.gitignore"
            " && { cmake --build build --parallel 4 || true; }",
            "cmake -S . -B build && cmake --build build --parallel 4"
            " && ctest --test-dir build --output-on-failure --no-tests=error",
        ),
        ({**CMAKE, "Makefile": "test:\n"}, None, "make test"),
        ({"CMakeLists.txt": "# enable_testing()\n"}, None, None),
        (
            {"meson.build": "subdir('tests')\n", "build/release.sh": ""},
            "meson setup build-fleet && { meson compile -C build-fleet || true; }",
            "meson test -C build-fleet --print-errorlogs",
        ),
        (
            {"go.mod": "", **NODE},
            "npm install && go mod download && { go test -exec=true ./... || true; }",
            "npm test && go test -count=1 ./...",
        ),
        ({"Makefile": "all:\n\ntest: all\n"}, None, "make test"),
        ({"Makefile": "test := 1\ncheck:\n"}, None, "make check"),
    ],
)
def test_commands_follow_the_files(tmp_path, files, setup, test):
    write(tmp_path, files)
    assert detect(tmp_path) == (setup, test)
