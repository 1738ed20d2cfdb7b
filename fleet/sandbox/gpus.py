"""The device files of some of this machine's NVIDIA GPUs, for a job that was given only those."""

import re
from collections.abc import Sequence
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.base.files import read_text

_CARD = re.compile(r"/nvidia\d+$")


def only(ids: Sequence[str], devices: Sequence[str], proc: Path = Path("/proc")) -> tuple[list[str], list[str]]:
    """The devices to show for these indexes or UUIDs, and the GPUs' UUIDs.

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
