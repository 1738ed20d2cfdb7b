"""The parts of the operating system that a confined job sees: programs, settings, users and GPUs."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.base.files import read_text
from fleet.sandbox.paths import list_folder

FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/gnu/store")

# An allowlist, because a job that root starts may read whatever root owns. /etc/profile is left out
# on purpose: it would reset PATH in the login shells that agents start.
_ETC = (
    *("alternatives", "ld.so.cache", "localtime", "os-release", "debian_version"),
    *("protocols", "services", "mime.types", "fonts", "terminfo"),
    *("ssl/certs", "ssl/cert.pem", "ssl/ca-bundle.pem", "ssl/openssl.cnf", "ca-certificates/extracted"),
    *("pki/ca-trust", "pki/java", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
    *("crypto-policies", "maven", "R", "texmf", "chromium.d"),
)
_ETC_VERSIONED = ("java", "python3", "php")
_OTHERS = ("/sys/devices/system/cpu", "/var/lib/ca-certificates")
_GPU_DEVICES = ("nvidia", "dri", "kfd", "dxg")
_GPU_PATHS = ("/sys", "/etc/OpenCL", "/etc/vulkan", "/etc/glvnd", "/opt/rocm")

USER = "fleet"
_CARD = re.compile(r"/nvidia\d+$")


def user_ids() -> tuple[int, int]:
    """Return the job's uid and gid: the user's own, except that it is never root."""
    return os.getuid() or 1000, os.getgid() or 1000


def readable_paths(gpu: bool) -> list[str]:
    """Return the system's paths that a job may read beyond FOLDERS. Some do not exist on a given machine."""
    versioned = [entry.path for entry in list_folder("/etc") if entry.name.startswith(_ETC_VERSIONED)]
    return [*(_GPU_PATHS if gpu else ()), *(f"/etc/{name}" for name in _ETC), *versioned, *_OTHERS]


def gpu_devices(folder: str = "/dev") -> list[str]:
    return sorted(entry.path for entry in list_folder(folder) if entry.name.startswith(_GPU_DEVICES))


def generated_files(home: str) -> dict[str, str]:
    """Stand-ins for the files that describe this machine's users and neighbours."""
    uid, gid = user_ids()
    listed_home = "/" if ":" in home or "\n" in home else home
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    return {
        "/etc/passwd": f"{USER}:x:{uid}:{gid}::{listed_home}:{shell}\nnobody:x:65534:65534::/:/bin/false\n",
        "/etc/group": f"{USER}:x:{gid}:\nnogroup:x:65534:\n",
        "/etc/hosts": f"127.0.0.1 localhost {USER}\n::1 localhost\n",
        "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    }


def select_gpus(ids: Sequence[str], devices: Sequence[str], proc: Path = Path("/proc")) -> tuple[list[str], list[str]]:
    """Return the device files and the UUIDs of the GPUs with these indexes or UUIDs.

    An index counts cards in the order of their PCI addresses, as nvidia-smi does. It is not the device's number.
    """
    cards = []
    for folder in sorted((proc / "driver/nvidia/gpus").glob("*")):
        facts = dict(re.findall(r"^(.+?):\s+(\S+)", read_text(folder / "information", 10_000) or "", re.MULTILINE))
        device = next((path for path in devices if path.endswith(f"/nvidia{facts.get('Device Minor')}")), None)
        if device:  # in a container, the driver also lists the cards that are not there
            cards.append((facts.get("GPU UUID", ""), device))
    if not cards:  # another maker's: Ray's variables alone say which are the job's
        return list(devices), list(ids)
    chosen = []
    for id in ids:
        found = [card for index, card in enumerate(cards) if id == str(index) or card[0].startswith(id)]
        if len(found) != 1:
            raise FleetError(f"This machine has no NVIDIA GPU {id!r}. Fleet shares out whole NVIDIA cards only.")
        chosen += found
    common = [path for path in devices if "/nvidia" in path and not _CARD.search(path)]
    return [*common, *(device for _, device in chosen)], [uuid for uuid, _ in chosen]
