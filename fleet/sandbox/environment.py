"""A job's variables: an allowlist of the launcher's, the same for every back end."""

import os
from collections.abc import Iterable, Mapping

from fleet.base.errors import FleetError
from fleet.sandbox import jvm, system
from fleet.sandbox.paths import clean, within_any
from fleet.sandbox.rights import Program, Rights

PROXY_VARIABLES = tuple(
    spelling for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY") for spelling in (name, name.lower())
)
_LOCALE = ("LANG", "LANGUAGE", "TZ")
_LOCALE_CATEGORIES = ("ALL", "COLLATE", "CTYPE", "MESSAGES", "MONETARY", "NUMERIC", "TIME")
_GPU = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def real_home(launcher: Mapping[str, str]) -> str:
    """Return the user's home, where a confined job sees its private one. Some containers have none, or use `/`."""
    home = launcher.get("HOME") or os.path.expanduser("~")
    return clean(home) if os.path.isabs(home) and clean(home) != "/" else "/home/fleet"


def search_path(launcher: Mapping[str, str]) -> list[str]:
    """Return PATH's absolute entries. A relative one would name whatever a worker left in its workspace."""
    path = launcher.get("PATH") or os.defpath
    return list(dict.fromkeys(clean(entry) for entry in path.split(os.pathsep) if os.path.isabs(entry)))


def without_folders(launcher: Mapping[str, str], untrusted: Iterable[str | os.PathLike[str]]) -> dict[str, str]:
    """Return the launcher's variables, with nothing on PATH from the `untrusted` trees, which workers may write."""
    trees = _outside_the_system(os.fspath(each) for each in untrusted)
    folders = [folder for folder in search_path(launcher) if not within_any(folder, trees)]
    return {**launcher, "PATH": os.pathsep.join(folders) or os.devnull}  # an empty PATH would mean the default


def workspaces(rights: Rights) -> list[str]:
    """Return the mounted trees that some worker may have written, by their paths both outside and inside."""
    return _outside_the_system(path for mount in rights.mounts for path in (mount.source, mount.target))


def _outside_the_system(paths: Iterable[str]) -> list[str]:
    return [path for path in set(map(clean, paths)) if path != "/" and not within_any(path, system.FOLDERS)]


def job_environment(
    program: Program, rights: Rights, launcher: Mapping[str, str], own: Mapping[str, str], *, confined: bool = True
) -> dict[str, str]:
    """Return all of a job's variables. `own` holds the back end's: HOME, TMPDIR, the toolchains' and the proxy's."""
    passed = [*_LOCALE, *(f"LC_{category}" for category in _LOCALE_CATEGORIES), *(_GPU if rights.gpu else ())]
    environment = {name: launcher[name] for name in passed if name in launcher}
    if "PNPM_HOME" in launcher and "HOME" in own:  # pnpm writes its store there, and the user's is shown read-only
        environment["PNPM_HOME"] = f"{own['HOME']}/.pnpm"
    if confined and not (rights.network.public or rights.network.hosts or rights.network.ports):
        environment["UV_OFFLINE"] = "1"  # in a new checkout `uv run` builds the project again, and would ask the index
    environment |= {"PATH": os.pathsep.join(search_path(launcher)), **own, **program.env}
    if jvm.OPTIONS in own and jvm.OPTIONS in program.env:  # of two values for one option, the later wins
        environment[jvm.OPTIONS] = f"{own[jvm.OPTIONS]} {program.env[jvm.OPTIONS]}"
    for name, value in environment.items():
        if not name or "=" in name or "\0" in name + value:
            raise FleetError(f"The variable {name!r} cannot be set. Remove any NUL, and any = in its name.")
    return environment
