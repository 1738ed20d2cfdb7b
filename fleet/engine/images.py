"""The images of one run. A name can pass to a rebuilt image, so jobs and digests go by the id."""

import contextlib
import os
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.sandbox.environment import without_folders
from fleet.spec.plan import Access, Plan

_IDS: dict[str, str] = {}  # by name. The supervisor is a fork of the launch, and so has the same


def trusted_launcher(plan: Plan) -> dict[str, str]:
    """Return the user's variables for finding a sandbox's programs. As for a job, none comes from a job's folders."""
    folders: set[Path] = {plan.root, plan.workspace}
    for access in (plan.access, *(worker.access for worker in plan.workers.values())):
        folders.update(access.read, access.write)
    return without_folders(os.environ, folders)


def image_id(plan: Plan, name: str) -> str:
    """Return the id that an image had when this process first asked. Raises FleetError if no engine has it."""
    if name not in _IDS:
        from fleet.sandbox.container.images import find

        _IDS[name] = find(name, trusted_launcher(plan)).id
    return _IDS[name]


def surroundings(plan: Plan, access: Access) -> tuple[object, ...]:
    """Return the services, the image and its runtime, for digests: a result holds only while they are the same."""
    if not (image := access.image):
        return access.services
    with contextlib.suppress(FleetError):  # a command that only looks goes on without it, and a launch refuses
        image = image_id(plan, image)
    return *access.services, image, access.runtime
