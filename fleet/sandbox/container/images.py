"""Finding an image among those that an engine has already. Fleet never pulls one."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fleet.base.errors import FleetError
from fleet.sandbox.container.engines import INSTALL, Engine, installed
from fleet.sandbox.paths import clean

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}  # the kernel's names, and an image's
_DEFAULTS = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
_ABSENT = re.compile("image not known|no such image", re.IGNORECASE)


class Image(NamedTuple):
    engine: Engine  # the one that has it
    id: str
    env: dict[str, str]
    volumes: tuple[str, ...]  # folders that it asks to have writable

    def volumes_outside(self, mounts: Iterable[str]) -> list[str]:
        """Return the volumes that are not at one of these paths, where the job's own mount takes their place."""
        return sorted(set(map(clean, self.volumes)) - set(mounts))


def find(name: str, launcher: Mapping[str, str]) -> Image:
    """Return the image of that name or id from the first engine that has it, or raise FleetError with the fix."""
    troubles, fix = [], ""
    for engine in installed(launcher):
        try:
            answer = engine.ask([*engine.command(), "image", "inspect", "--", name])
        except FleetError as error:
            if _ABSENT.search(str(error)):
                troubles.append(f"{engine.name} does not have it")
                fix = fix or f"Fleet never pulls: build it, or run `{engine.name} pull {shlex.quote(name)}`."
            else:
                troubles.append(str(error).rstrip("."))
        else:
            return _read(name, engine, answer)
    if not troubles:
        raise FleetError(
            f"The image {name} needs podman or docker, and neither is on PATH outside the folders that jobs are given. "
            + INSTALL
        )
    fix = fix or "Make that engine work for this user, or install the other one."
    raise FleetError(f"The image {name} cannot be had: {'; '.join(troubles)}. {fix}")


def _read(name: str, engine: Engine, answer: str) -> Image:
    facts, machine = json.loads(answer)[0], os.uname().machine
    theirs, ours = f"{facts['Os']}/{facts['Architecture']}", f"linux/{_ARCHITECTURES.get(machine, machine)}"
    if theirs != ours:
        raise FleetError(
            f"The image {name} is for {theirs}, and this machine is {ours}. "
            f"Build it for this one, or run `{engine.name} pull --platform {ours} {shlex.quote(name)}`."
        )
    config = facts.get("Config") or {}
    env = _DEFAULTS | dict(line.split("=", 1) for line in config.get("Env") or () if "=" in line[1:])
    return Image(engine, "sha256:" + facts["Id"].removeprefix("sha256:"), env, tuple(config.get("Volumes") or ()))
