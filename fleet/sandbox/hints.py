"""Which grant would have helped a job that failed, judged from the end of its output."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.base.files import read_text
from fleet.base.layout import Layout
from fleet.base.text import one_line
from fleet.sandbox import seccomp, system
from fleet.sandbox.environment import PROXY_VARIABLES, job_environment, real_home, search_path, workspaces
from fleet.sandbox.filesystem import FileSystem
from fleet.sandbox.network.policy import LOCALHOST, url_target
from fleet.sandbox.paths import clean, within, within_any
from fleet.sandbox.rights import Connection, Program, Rights
from fleet.sandbox.toolchains import BUILD_VARIABLES, Toolchains

_MISSING = re.compile(r"no such file|not found|ENOENT|does(?: not|n't) exist|cannot find|can't (?:open|cd)", re.I)
_READ_ONLY = re.compile(r"read-only file system|EROFS", re.I)
_DENIED = re.compile(r"operation not permitted|EPERM", re.I)  # how Seatbelt refuses both reading and writing
_PATH = re.compile(r"""['"`\u2018](/[^'"`\u2019]+)['"`\u2019]|(?<![\w/.:~-])(/[^\s'"`:,;()]+)""")
_WORD = re.compile(r"""[^\s\0'"`\u2018\u2019:,;()]+""")
_NO_ANSWER = re.compile(r"refused|(?:couldn't|could not|failed to|can't|unable to) connect", re.I)
_LOCAL_PORT = re.compile(r"(?:localhost|127\.0\.0\.1|::1)\W{1,3}(?:port[ =])?(\d{2,5})\b")
_NO_ROUTE = re.compile(
    r"Network is unreachable|ENETUNREACH|EAI_AGAIN|\bENOTFOUND|failure in name resolution|Name or service not known"
    r"|(?:could not|couldn't|unable to) resolve host|no such host|UnknownHostException"
    r"|network (?:was|is|connectivity is) disabled",
    re.I,
)
_UNSET = re.compile(
    r"KeyError|not set|unset|unbound|not defined|undefined|missing|required|must be set|NotPresent", re.I
)
_NO_GPU = re.compile(
    r"no (?:CUDA|HIP|ROCm)[ -](?:GPUs?|capable device)|no NVIDIA driver|NVIDIA-SMI has failed"
    r"|CUDA_ERROR_NO_DEVICE|CUDA is not available|/dev/(?:nvidia|kfd)",
    re.I,
)
_FILTERED = re.compile(  # a refused call, or what the usual programs print in place of its name
    rf"\b({'|'.join(name for name in seccomp.REFUSED if '_' in name)}|bpf|keyctl|userfaultfd|io_uring|klogctl|dmesg)"
    r"(?:\b|_)(?![\w-]*[./]\w)|No permission to enable \S+ event|Access to performance monitoring",
    re.I,
)
_NO_PROGRAM = re.compile(r"([\w.+-]+): (?:command )?not found|([\w.+-]+): No such file or directory$")
_BROWSER = re.compile(r".*/(?:ms-playwright|puppeteer|Cypress)/[^/]+")  # a download, which its program needs whole
_NO_LIBRARY = re.compile(
    r"fatal error: .*(?:No such file|file not found)|cannot find -l|library not found|pkg-config search path"
    r"|Could NOT find|Could not find a package configuration|error while loading shared libraries"
)
_SEARCH_VARIABLES = (  # for each kind of failure, the variables that jobs do not get and that may have prevented it
    (_NO_LIBRARY, r"CC|CXX|(C|CXX|CPP|LD|CGO_C|CGO_LD)FLAGS|NIX_(CFLAGS_COMPILE|LDFLAGS|\w+_WRAPPER_TARGET_\w+)"),
    (re.compile(r"No module named"), r"PYTHONPATH"),
    (re.compile(r"Cannot find module"), r"NODE_PATH"),
    (re.compile(r"ClassNotFoundException|package \S+ does not exist"), r"CLASSPATH"),
)
_FLAG_PATH = re.compile(r"(?:^|[\s:]|-[IL])(/[^\s:]+)")
_NEVER_SUGGESTED = ("/proc", "/dev", "/sys")
_ALWAYS_SET = {"HOME", "TMPDIR", "PWD", *PROXY_VARIABLES}
_PACKAGE_MANAGERS = (  # for each: a pattern for its failures, one for its variables, and its settings files
    (
        r"\bpip\b|No matching distribution",
        r"PIP_((EXTRA_)?INDEX_URL|TRUSTED_HOST)",
        ("~/.config/pip/pip.conf", "~/.pip/pip.conf", "/etc/pip.conf"),
    ),
    (
        r"Failed to (fetch|download)|No solution found",
        r"UV_(DEFAULT_INDEX|(EXTRA_)?INDEX\w*|NATIVE_TLS)",
        ("~/.config/uv/uv.toml", "/etc/uv/uv.toml"),
    ),
    (r"\b(p?npm|yarn)\b|ERR_PNPM", r"(?i)npm_config_(registry|cafile)", ("~/.npmrc", "~/.yarnrc.yml")),
    (r"\bgo: ", r"GO(PROXY|PRIVATE|SUMDB)", ("~/.config/go/env",)),
    (r"crates[.-]io", r"CARGO_REGISTRIES_\w+_INDEX", ("~/.cargo/config.toml",)),
    (r"Could not transfer artifact", r"MAVEN_(ARGS|OPTS)", ("~/.m2/settings.xml",)),
    (r"Could not (GET|HEAD|get resource)", r"GRADLE_OPTS", ("~/.gradle/init.gradle", "~/.gradle/init.gradle.kts")),
)
_CANNOT_FETCH = re.compile(
    r"proxy|tunnel|certificate|\bE?(40[13]|50[234])\b|ENOTFOUND|EAI_AGAIN|ETIMEDOUT|timed out|could not resolve"
    r"|No matching distribution|No solution found|Failed to (fetch|download)|\bE404\b"
    r"|Could not (transfer|get resource)",
    re.I,
)
_URL = re.compile(r"""https?://[^\s"',|<]+""")
_NOT_SETTINGS = re.compile(r"(?m)^\s*(?:[#;]|//\s).*|(?s:<!--.*?-->)|<settings\b[^>]*>")  # comments, and XML's schema
_CERTIFICATE = re.compile(r"^\s*(?:cert|cafile)\s*=\s*(/.*\S)", re.MULTILINE)


def hint(
    text: str,
    rights: Rights,
    connections: Sequence[Connection],
    launcher: Mapping[str, str],
    env: Mapping[str, str],
    *,
    service_is_down: bool = False,
) -> str | None:
    """Return a sentence or two on the grant that a failed job lacked, or None if nothing points at the sandbox.

    `text` is the job's output and `env` its variables. Each check below yields advice, and the first advice wins.
    """
    lines = [line[:1000] for line in text[-16_000:].splitlines()][::-1]  # the last words count most
    refusals = [
        (host, f"The sandbox refused a connection: {refusal}") for host, _, refusal in reversed(connections) if refusal
    ]
    toolchains = Toolchains(launcher, workspaces(rights))
    try:
        files = FileSystem(rights, real_home(launcher), toolchains)
    except FleetError:  # the job changed its tree so that it could not be mounted again
        return None
    root = env.get("FLEET_ROOT")
    layout = Layout(Path(root)) if root else None
    given = {*env, *job_environment(Program((), {}, 0, 1, 2), rights, launcher, toolchains.variables)}
    for candidates in (
        _mirrors(text, launcher, given, files, rights),
        (advice for host, advice in refusals if host in text),
        iter(()) if rights.image else _gpu(lines, rights),
        _system_calls(lines),
        _writes(filter(_READ_ONLY.search, lines), rights, files, layout),
        _lacking(lines, rights.image) if rights.image else _programs(lines, launcher, rights, files),
        _reads(filter(_MISSING.search, lines), rights, files),
        iter(()) if rights.image else _libraries(text, launcher, given, toolchains, files, rights),
        _maven_origins(text),
        _denials(lines, rights, files, layout),
        _ports([] if service_is_down else lines, rights),  # the user's own database must not stand in for the job's
        _variables(lines, launcher.keys() - given - _ALWAYS_SET),
        (advice for _, advice in refusals if re.search(r"\b403\b|[Tt]unnel", text)),
        _routes(lines, rights),
    ):
        if found := next(candidates, None):
            return one_line(found, 600)
    return None


def _paths(line: str) -> list[str]:
    return [clean(quoted or bare.rstrip(".")) for quoted, bare in _PATH.findall(line) if "\0" not in line]


def _operands(line: str) -> list[str]:
    """Return the absolute paths in a line, except the name of the program that printed it."""
    return [path for path in _paths(line) if not line.startswith(f"{path}:")]


def _relative(line: str, cwd: str, start: str) -> list[str]:
    """Return each word of a line that begins with `start`, taken as a path from `cwd`."""
    return [clean(f"{cwd}/{word}") for word in _WORD.findall(line) if word.startswith(start) and word[0] != "/"]


def _gpu(lines: list[str], rights: Rights) -> Iterator[str]:
    if not rights.gpu and any(map(_NO_GPU.search, lines)):
        yield 'The sandbox shows no GPU. Set "gpu": true to allow this machine\'s.'


def _system_calls(lines: list[str]) -> Iterator[str]:
    for line in lines:
        if (found := _FILTERED.search(line)) and (_DENIED.search(line) or not found[1]):
            yield (
                f"The sandbox's system-call filter refuses {found[1] or 'perf_event_open'}, and no key allows it. "
                "Use the program's way of working without it, or run the fleet with --no-sandbox."
            )


def _writes(lines: Iterable[str], rights: Rights, files: FileSystem, layout: Layout | None) -> Iterator[str]:
    """Explain writes to read-only paths, suggesting only grants that a plan would accept."""
    for line in lines:
        words = _relative(line, rights.cwd, "" if files.is_writable(rights.cwd) else "../")
        paths = _operands(line) or [path for path in words if not files.is_writable(path)]
        path = paths[-1] if paths else rights.cwd
        if within(path, rights.cwd) and not files.is_writable(rights.cwd):
            yield "This job may not write its workspace. To let it, use the type `write` or `code-run`."
        elif not paths:
            yield "The job wrote where the sandbox is read-only. To allow that, add the path to `write`."
        elif ".git" in Path(path).parts and within_any(path, [mount.target for mount in rights.mounts]):
            yield "No job may change your `.git`. A worker can commit in a worktree of its own: set `repo`."
        elif layout and any(within(path, str(own)) for own in layout.entries if own != layout.shared):
            yield f"{path} is fleet's own, and no grant opens it. A worker saves its files in $WORKER_OUTPUT_DIR."
        elif os.path.exists(path):
            yield f"{path} is read-only in the sandbox. To let the job write there, add it to `write`."
        else:
            yield f"The job may not create {path}. Add a folder that holds it to `write`; the folder must exist."


def _reads(lines: Iterable[str], rights: Rights, files: FileSystem) -> Iterator[str]:
    """Suggest `read` for paths that exist only outside. Skip what a worktree lacks and what fleet hides."""
    for line in lines:
        for path in (*_paths(line), *_relative(line, rights.cwd, "../")):
            if _could_be_granted(path, rights, files):
                whole = browser[0] if (browser := _BROWSER.match(path)) else path
                yield f"{whole} exists on this machine but not in the sandbox. To show it, add it to `read`."


def _programs(lines: list[str], launcher: Mapping[str, str], rights: Rights, files: FileSystem) -> Iterator[str]:
    """Suggest `read` for a program that the user's PATH reaches through a link which fleet does not follow."""
    for name in ("".join(groups) for line in lines for groups in _NO_PROGRAM.findall(line)):
        if not (found := shutil.which(name, path=os.pathsep.join(search_path(launcher)))):
            continue
        for folder in (os.path.realpath(os.path.dirname(found)), os.path.dirname(os.path.realpath(found))):
            if _could_be_granted(folder, rights, files):
                whole = folder.removesuffix("/bin")
                whole = folder if within(real_home(launcher), whole.removesuffix("/.local")) else whole
                yield f"Your PATH finds {name} through a link that jobs do not follow. Add {whole} to `read`."


def _lacking(lines: list[str], image: str) -> Iterator[str]:
    for name in (name for line in lines for name, _ in _NO_PROGRAM.findall(line) if name):
        yield (
            f"The job runs in the image {image}, with none of your own tools. Add {name} to that image, in a folder "
            "such as /usr/local/bin that every user can read."
        )


def _could_be_granted(path: str, rights: Rights, files: FileSystem) -> bool:
    """Return whether `path` exists, is absent from the sandbox, and would be there under `read`."""
    ruled_out = [*(mount.target for mount in rights.mounts), *rights.hidden, *_NEVER_SUGGESTED, *system.FOLDERS]
    if within_any(path, ruled_out) or not os.path.exists(path) or files.shows(path):
        return False
    return not any(within(node, path) for node in files.nodes)


def _libraries(
    output: str, launcher: Mapping[str, str], given: set[str], toolchains: Toolchains, files: FileSystem, rights: Rights
) -> Iterator[str]:
    """Suggest the keys with which a compiler or an interpreter would search where it does in the user's shell."""
    for failure, variables in _SEARCH_VARIABLES:
        if not failure.search(output):
            continue
        names = [name for name in sorted(launcher) if re.fullmatch(variables, name)]
        paths = [clean(path) for name in names for path in _FLAG_PATH.findall(launcher[name])]
        if failure is _NO_LIBRARY:
            searched = (toolchains.variables.get(name) for name in (*BUILD_VARIABLES, "LD_LIBRARY_PATH"))
            paths += [path for value in searched if value for path in value.split(os.pathsep)]
        keys = {
            "pass_env": [name for name in names if name not in given],
            "read": [path for path in dict.fromkeys(paths) if _could_be_granted(path, rights, files)],
        }
        if grants := _as_keys(keys):
            yield f"Your shell searches places that jobs do not. If it is in one of them, add {grants}"


def _maven_origins(output: str) -> Iterator[str]:
    if "in offline mode" in output and "has not been downloaded from it before" in output:
        yield (
            "Maven lacks a file, or has it from a mirror that this job has no settings for. Have `setup` run the same "
            "goals, and end it with: find ~/.m2 -name _remote.repositories -delete"
        )


def _as_keys(keys: Mapping[str, Sequence[str | int]]) -> str:
    """Spell the keys that have values as they would stand in fleet.json."""
    return json.dumps({key: values for key, values in keys.items() if values})[1:-1]


def _denials(lines: list[str], rights: Rights, files: FileSystem, layout: Layout | None) -> Iterator[str]:
    """Explain "operation not permitted", which can be a refused read or a refused write."""
    for line in filter(_DENIED.search, lines):
        yield from _reads([line], rights, files)
        for path in _operands(line)[-1:]:
            if files.shows(os.path.dirname(path)) and not files.is_writable(path):
                yield from _writes([line], rights, files, layout)


def _ports(lines: list[str], rights: Rights) -> Iterator[str]:
    """Suggest `allow_ports`, but only for a port that listens outside: else the job's own server is down."""
    found = (port for line in filter(_NO_ANSWER.search, lines) for port in _LOCAL_PORT.findall(line))
    ports = [port for port in map(int, found) if port not in rights.network.ports]
    if not ports:
        return
    import psutil

    try:
        listening = {s.laddr[1] for s in psutil.net_connections("tcp") if s.status == "LISTEN" and s.laddr}
    except psutil.Error:
        return
    for port in (port for port in ports if port in listening):
        yield f"The sandbox has its own loopback. To reach this machine's port, add {port} to `allow_ports`."


def _variables(lines: list[str], withheld: set[str]) -> Iterator[str]:
    """Suggest `pass_env` for a variable that the job missed and the launcher has."""
    for line in filter(_UNSET.search, lines):
        for name in re.findall(r"\b[A-Z][A-Z0-9_]{2,}\b", line):
            if name in withheld:
                yield f"{name} is set in your environment, which jobs do not get. Add it to `pass_env`."


def _routes(lines: list[str], rights: Rights) -> Iterator[str]:
    if not any(map(_NO_ROUTE.search, lines)):
        return
    if rights.network.public:
        yield "The sandbox has no network but its proxy. Check the name, and that the client honours HTTPS_PROXY."
    else:
        yield (
            "A job reaches only the hosts in `allow_hosts`, and those through a proxy. "
            "Add the host there, and use a client that honours HTTPS_PROXY."
        )


def _mirrors(
    output: str, launcher: Mapping[str, str], given: set[str], files: FileSystem, rights: Rights
) -> Iterator[str]:
    """Suggest the keys with which a package manager that failed could use the user's mirror."""
    if not _CANNOT_FETCH.search(output):
        return
    names: list[str] = []
    configs: dict[str, str] = {}
    for failure, variables, paths in _PACKAGE_MANAGERS:
        if re.search(failure, output):
            names += [name for name in sorted(launcher) if re.fullmatch(variables, name) and name not in given]
            for name in paths:
                path = name.replace("~", real_home(launcher), 1)
                if not files.shows(path) and (text := read_text(Path(os.path.realpath(path)), 100_000)):
                    configs[name] = _NOT_SETTINGS.sub("", text)
    settings = "\n".join([*(launcher[name] for name in names), *configs.values()])
    targets = []
    for url in _URL.findall(settings):
        with contextlib.suppress(ValueError):
            targets.append(url_target(url))
    certificates = [path for path in _CERTIFICATE.findall(settings) if not files.shows(path)]
    if not (targets or certificates):
        return
    keys: dict[str, list[str] | list[int]] = {
        "pass_env": names,
        "read": [*configs, *certificates],
        "allow_hosts": sorted({target.host for target in targets if target.host not in LOCALHOST}),
        "allow_ports": sorted({target.port for target in targets if target.host in LOCALHOST}),
    }
    for_setup = rights.installs and not keys["allow_ports"]  # then no worker need get them
    how = 'make `setup` an object with its "command" and' if for_setup else "add"
    yield f"Jobs do not get your package mirror's settings. To use them, {how} {_as_keys(keys)}"
