"""The price list's recent answers, kept where no job can write, so that one look-up serves a launch and its jobs.

An answer holds until the quarter of an hour is over, since some prices change with the date or the time of day.
"""

import contextlib
import json
import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fleet.base.digest import digest
from fleet.base.errors import FleetError
from fleet.base.files import stamp, write_atomic
from fleet.base.runtime import RUNTIME, make_runtime

_FOLDER = RUNTIME / "prices"
_SECONDS = 900


def recall(models: Sequence[Sequence[str]]) -> list[Any] | None:
    """Return the answer for each model, or None unless all are kept."""
    with contextlib.suppress(FleetError, OSError, ValueError):
        make_runtime(_FOLDER)  # which refuses a folder that someone else could have written
        files = list(map(_file, models))
        if all(file.stat().st_mtime // _SECONDS == time.time() // _SECONDS for file in files):
            return [json.loads(file.read_bytes()) for file in files]
    return None


def keep(models: Sequence[Sequence[str]], answers: Sequence[object]) -> None:
    with contextlib.suppress(FleetError, OSError):
        make_runtime(_FOLDER)
        for names, answer in zip(models, answers, strict=True):
            write_atomic(_file(names), json.dumps(answer))


def _file(names: Sequence[str]) -> Path:
    """Return the file for a model's answer. It is another once fleet or genai-prices has been installed anew."""
    sources = filter(None, map(find_spec, ("fleet.agents.prices", "genai_prices")))
    return _FOLDER / digest(names, [(each.origin, stamp(Path(str(each.origin)))) for each in sources])
