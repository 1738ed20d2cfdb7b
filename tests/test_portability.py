"""What a Mac lacks may appear only in code that runs on Linux alone. We have no Mac, so this reads the source."""

import re
from pathlib import Path

import pytest

TOP = Path(__file__).parents[1]

LINUX_ONLY = {
    "a path": r"""["'](/proc|/sys|/dev/shm|/bin/true|/bin/false)["'/]""",
    "a call": r"\b(pidfd|inotify|prctl|memfd_create|eventfd|epoll|fdatasync|sched_[gs]etaffinity|O_PATH|O_TMPFILE)"
    r"|\b(os\.(pipe2|posix_fallocate|\w+xattr|splice|copy_file_range|waitid)|sigtimedwait|sigwaitinfo)\b"
    r"|\b(fcntl\.ioctl|F_SETPIPE_SZ|F_OFD_\w+|SO_PEERCRED|SOCK_CLOEXEC|CLOCK_BOOTTIME)\b",
    "a GNU tool": r"\b(sed -i |stat -c|date -d|date \+\S*%N|grep -P|head -n ?-\d|find .* -printf|cp --|xargs -d)"
    r"|(^|[\"'|;&(] ?)(timeout \d|nproc\b|sha256sum\b|md5sum\b|tac |shuf |setsid |flock -)",
}
EXCUSED = {
    "fleet/sandbox/bubblewrap.py": "the Linux back end",
    "fleet/sandbox/system.py": "the Linux back end",
    "fleet/sandbox/filesystem.py": "the Linux back end",
    "fleet/sandbox/network/listeners.py": "it runs only in a network namespace",
    "fleet/sandbox/container/__init__.py": "an image is refused on a Mac",
    "fleet/sandbox/container/entry.py": "it runs only in a container",
    "fleet/sandbox/container/lending.py": "an image is refused on a Mac",
    "fleet/sandbox/process_ceiling.py": "it is imported after a test of sys.platform",
    "fleet/sandbox/memory_guard.py": "it does nothing where there is no /proc/meminfo",
    "fleet/sandbox/usage.py": "after a test of sys.platform, or a read that may find nothing",
    "fleet/sandbox/overlays.py": "after a test of sys.platform",
    "fleet/repo/setup_layers.py": "only the Linux back end has overlays",
    "fleet/sandbox/hints.py": "it names paths to leave out",
    "fleet/sandbox/toolchains.py": "it names paths to leave out",
    "fleet/containment/cases.py": "marked linux_only",
    "fleet/spec/paths.py": "it names paths to refuse",
    "fleet/agents/agent_cli.py": "after a test of sys.platform",
    "fleet/base/cpu_limit.py": "after a test of sys.platform",
    "fleet/engine/throwaway.py": "it copies plainly where that call is missing",
    "fleet/sandbox/console.py": "macOS has these requests to a terminal too",
    "fleet/repo/copies.py": "after a test of sys.platform",
    "fleet/runner/service_keeper.py": "after a test of sys.platform",
}


def findings(text):
    return [kind for kind, pattern in LINUX_ONLY.items() if re.search(pattern, text, re.MULTILINE)]


def test_nothing_else_depends_on_linux():
    files = [path for folder in ("fleet", "examples", "skills") for path in (TOP / folder).rglob("*")]
    files = [path for path in files if path.suffix in (".py", ".sh", ".json", ".js", ".mjs", ".md")]
    files += [TOP / "scripts/quickstart", TOP / "scripts/setup.sh"]
    found = {str(path.relative_to(TOP)): findings(path.read_text()) for path in files}
    assert {name: kinds for name, kinds in found.items() if kinds and name not in EXCUSED} == {}
    assert [name for name in EXCUSED if not found[name]] == []


@pytest.mark.parametrize("line", ['open("/proc/self/fd")', "os.pidfd_open(1)", "sed -i s/a/b/ x", '"timeout 5 make"'])
def test_it_would_notice(line):
    assert findings(line)
