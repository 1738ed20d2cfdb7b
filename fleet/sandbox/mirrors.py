"""The user's package mirrors, and the grants with which a job could use them."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from fleet.base.files import read_text
from fleet.sandbox.environment import real_home
from fleet.sandbox.network.policy import LOCALHOST, url_target

_MANAGERS = (  # how its failure reads, its variables and its files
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
)
_CANNOT_FETCH = re.compile(
    r"proxy|tunnel|certificate|\bE?(40[13]|50[234])\b|ENOTFOUND|EAI_AGAIN|ETIMEDOUT|timed out|could not resolve"
    r"|No matching distribution|No solution found|Failed to (fetch|download)|\bE404\b",
    re.I,
)
_URL = re.compile(r"""https?://[^\s"',|]+""")
_CERTIFICATE = re.compile(r"^\s*(?:cert|cafile)\s*=\s*(/.*\S)", re.MULTILINE)


def mirror_grants(
    output: str, launcher: Mapping[str, str], given: Collection[str], is_shown: Callable[[str], bool]
) -> str | None:
    """As keys for fleet.json, if a package manager failed without settings that it has outside the sandbox."""
    if not _CANNOT_FETCH.search(output):
        return None
    names: list[str] = []
    files: dict[str, str] = {}
    for failure, variables, paths in _MANAGERS:
        if re.search(failure, output):
            names += [name for name in sorted(launcher) if re.fullmatch(variables, name) and name not in given]
            for name in paths:
                path = name.replace("~", real_home(launcher), 1)
                if not is_shown(path) and (text := read_text(Path(os.path.realpath(path)), 100_000)):
                    files[name] = re.sub(r"(?m)^\s*[#;].*", "", text)
    settings = "\n".join([*(launcher[name] for name in names), *files.values()])
    targets = []
    for url in _URL.findall(settings):
        with contextlib.suppress(ValueError):
            targets.append(url_target(url))
    certificates = [path for path in _CERTIFICATE.findall(settings) if not is_shown(path)]
    if not (targets or certificates):
        return None
    keys: dict[str, list[str] | list[int]] = {
        "pass_env": names,
        "read": [*files, *certificates],
        "allow_hosts": sorted({target.host for target in targets if target.host not in LOCALHOST}),
        "allow_ports": sorted({target.port for target in targets if target.host in LOCALHOST}),
    }
    return json.dumps({key: values for key, values in keys.items() if values})[1:-1]
