"""A job's rights, enforced by the kernel, and its one network exit."""

import sys
from collections.abc import Mapping
from importlib import import_module

from fleet.base.errors import FleetError
from fleet.sandbox.rights import Sandbox

_BACKENDS = {
    "bwrap": ("fleet.sandbox.bubblewrap", "Bubblewrap"),
    "srt": ("fleet.sandbox.srt", "Srt"),
    "container": ("fleet.sandbox.container", "Container"),
    "none": ("fleet.sandbox.unconfined", "Unconfined"),
}


def preferred(launcher: Mapping[str, str]) -> str:
    """Return the name of the back end for jobs on this machine."""
    usable = ("srt",) if sys.platform == "darwin" else ("bwrap", "srt")
    name = launcher.get("FLEET_SANDBOX") or usable[0]
    if name not in usable:
        raise FleetError(
            f"FLEET_SANDBOX is {name!r}. Set it to {' or '.join(usable)}, or unset it. "
            "Only --no-sandbox runs a fleet without one."
        )
    return name


def backend(name: str) -> Sandbox:
    """Return the back end of that name. It imports no other, since every runner comes through here."""
    if name not in _BACKENDS:
        raise FleetError(f"There is no sandbox named {name!r}. Use one of: {', '.join(_BACKENDS)}.")
    module, class_name = _BACKENDS[name]
    sandbox: Sandbox = getattr(import_module(module), class_name)()
    return sandbox
