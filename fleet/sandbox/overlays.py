"""Overlays: a job's own folder, the upper layer, shown on top of a lower one that many jobs share and none can change.

What the job writes lands in its own folder. There the kernel records a deleted file of the lower layer as a whiteout,
which is a device file, and marks a folder that replaces one of the lower layer as opaque.
"""

import os
import re
import stat
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from fleet.base.files import remove
from fleet.sandbox.rights import Rights

UNFIT = "unfit"  # a file of this name, beside a lower layer, says that jobs are to get copies of it
_REFUSED = r"(?im)^(?!.*(hard.?link|, link ')).*cross-device link"  # a hard link between mounts fails with copies too
_REFUSED_TO_GIT = r"(?i)fatal: renaming '.*cross-device link"


def layers_at(upper: str, lower: str | None, names: Sequence[str]) -> list[str]:
    """Return the layers that a job sees at the path `names`, or as far along it as it exists. The upper comes first."""
    if lower is None:
        return [upper]
    above, below = upper, lower
    for name in names:
        above, below = os.path.join(above, name), os.path.join(below, name)
        if not os.path.lexists(above):
            return [lower if os.path.lexists(below) else upper]
        if not are_merged(above, below):
            return [upper]
    return [upper, lower]


def are_merged(above: str, below: str) -> bool:
    """Return whether these paths of the upper and the lower layer are folders, whose entries show together."""
    return _is_folder(above) and _is_folder(below) and not _is_opaque(above)


def give_up_if_refused(rights: Rights, printed: Callable[[], str], *, failed: bool) -> bool:
    """Mark a job's lower layers as unfit if it printed the error that renaming one of their folders gives.

    Package managers mostly copy the folder then, but `git mv` and others fail. A script may go on after that and
    exit 0, so git's message counts even if the job has not `failed`. Returns whether any layer was marked.
    """
    lowers = [lower for lower in (rights.home_lower, *(mount.lower for mount in rights.mounts)) if lower]
    if not (lowers and re.search(_REFUSED if failed else _REFUSED_TO_GIT, printed())):
        return False
    for lower in lowers:
        Path(lower).with_name(UNFIT).touch()
    return True


def work_folder(home: str | Path) -> Path:
    """Return the folder that the kernel needs for the overlays of the job with this home. The job cannot see it."""
    return Path(home).with_name("overlays")


def remove_work_folder(home: str | Path) -> None:
    for locked in work_folder(home).glob("*/work"):  # the kernel gives these mode 000
        locked.chmod(0o700)
    remove(work_folder(home))


def _is_folder(path: str) -> bool:
    return os.path.lexists(path) and stat.S_ISDIR(os.lstat(path).st_mode)


def _is_opaque(folder: str) -> bool:
    try:
        return sys.platform == "linux" and os.getxattr(folder, "user.overlay.opaque") == b"y"
    except OSError:
        return False
