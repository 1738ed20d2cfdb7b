"""The fleets that this user has launched, and what the user agreed to for each.

Consent is kept here and not in the fleet's folder, which an agent or a cloned repository may have supplied.
"""

import contextlib
import json
from pathlib import Path
from typing import NamedTuple

import platformdirs

from fleet.base.digest import digest
from fleet.base.files import write_atomic


class Consent(NamedTuple):
    """What the user agreed to at a fleet's latest launch."""

    root: Path
    name: str
    run: str | None  # consent ends with the run that it was given for
    grants: list[str]
    unsandboxed: bool
    cluster: str | None = None  # a Ray address, which like --no-sandbox only the command line can give


def folder() -> Path:
    return platformdirs.user_state_path("fleet")


def fleets() -> list[Consent]:
    found = (_read(path) for path in folder().glob("*.json"))
    return sorted(consent for consent in found if consent and consent.root.is_dir())


def consent_for(root: Path, run: str | None) -> Consent | None:
    consent = _read(_path(root))
    return consent if consent and run and consent.run == run else None


def is_known(root: Path) -> bool:
    """Whether a fleet was launched in this folder, and has not been reset since."""
    return _path(root).exists()


def record(consent: Consent) -> None:
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomic(_path(consent.root), json.dumps(consent._asdict(), default=str), mode=0o600)


def forget(root: Path) -> None:
    _path(root).unlink(missing_ok=True)


def _path(root: Path) -> Path:
    return folder() / f"{digest(root)}.json"


def _read(path: Path) -> Consent | None:
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        fields = json.loads(path.read_bytes())
        return Consent(**fields | {"root": Path(fields["root"])})
    return None
