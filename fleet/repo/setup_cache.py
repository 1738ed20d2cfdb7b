"""What a checkout gets besides its commit: copies of the user's ignored files, and what set-up left."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from fleet.base.files import remove, walk
from fleet.repo.copies import Copier, make_folders
from fleet.repo.git import join, split
from fleet.repo.manifest import Manifest


def save(seed: Path, checkout: Path, paths: Iterable[str], withheld: Iterable[str], home: Path, *, moves: bool) -> None:
    """A seed appears whole or not at all. `moves` if each job will see its checkout and home at other paths."""
    partial = seed.with_name(f"{seed.name}.partial")
    remove(partial)
    (partial / "files").mkdir(parents=True)
    copier = Copier()
    for path in paths:
        copier.place(checkout / path, partial / "files", path)
    copier.place(home, partial, "home")
    (partial / "withheld").write_bytes(join(withheld))
    if moves:
        record(partial, {"files": checkout, "home": home})
    os.rename(partial, seed)


def restore(seed: Path, checkout: Path, home: Path) -> list[str]:
    """Copy the seed into a checkout and a home, and return the paths that must stay out of commits."""
    copier, places = Copier(), {"files": checkout, "home": home}
    home.mkdir(parents=True, exist_ok=True)
    plant(seed, places)  # first, for a copy leaves alone what is there
    for part, place in places.items():
        copier.place(seed / part, place, ".")
    return split((seed / "withheld").read_bytes())


def remove_restored(checkout: Path, origin: Manifest, trash: Path) -> None:
    """Take out the folders that set-up made: a hundred worktrees must not keep a hundred copies of node_modules.

    Deleting one takes seconds, so where it can be, it is only moved into `trash`.
    """
    top = checkout.parent.resolve() / checkout.name
    for name in (path.removesuffix("/") for path in origin.withheld if path.endswith("/")):
        if name not in origin.stamps and os.path.realpath(top / name) == str(top / name):  # untracked, behind no link
            try:
                os.rename(top / name, trash / os.urandom(8).hex())
            except OSError:
                remove(top / name)


_RECORD = "relocation.json"
_LARGEST_TEXT = 4 << 20  # bytes


def record(seed: Path, origins: Mapping[str, Path]) -> None:
    """Note which files name the folders that the parts of the seed were copied from."""
    pattern = _any_of(*origins.values())
    naming = []
    for part in origins:
        paths = (Path(entry.path) for entry in walk(seed / part))
        naming += [str(path.relative_to(seed)) for path in paths if pattern.search(_text(path))]
    (seed / _RECORD).write_text(json.dumps({"origins": origins, "naming": naming}, default=str))


def plant(seed: Path, places: Mapping[str, Path]) -> None:
    """Write those files into the parts' new places, naming these instead. Whatever is there already stays."""
    if not (seed / _RECORD).exists():
        return
    recorded = json.loads((seed / _RECORD).read_bytes())
    moves = {os.fsencode(origin): os.fsencode(places[part]) for part, origin in recorded["origins"].items()}
    pattern = _any_of(*recorded["origins"].values())
    for name in recorded["naming"]:
        part, _, relative = name.partition("/")
        source, target = seed / name, places[part] / relative
        if not make_folders(places[part], Path(relative).parent) or os.path.lexists(target):
            continue
        text = pattern.sub(lambda found: moves[found[0]], _text(source))
        if source.is_symlink():
            os.symlink(text, target)
        else:
            target.write_bytes(text)
            target.chmod(source.stat().st_mode & 0o777)


def _any_of(*folders: str | Path) -> re.Pattern[bytes]:
    return re.compile(b"|".join(re.escape(os.fsencode(folder)) for folder in folders))


def _text(path: Path) -> bytes:
    """A link's target or a text file's content; nothing for the rest."""
    if path.is_symlink():
        return os.fsencode(os.readlink(path))
    content = path.read_bytes() if path.is_file() and path.stat().st_size <= _LARGEST_TEXT else b""
    return b"" if b"\0" in content else content
