"""The setup cache: the files that a plan's `setup` command left, saved once and copied into each job's checkout.

A cache is a folder with `files/` (from the checkout), `home/`, `withheld` (the paths that stay out of commits), and
what file_times.py records.

Without a sandbox each job has its checkout at another path, and a virtual environment names its own folder in scripts,
links and `.pth` files. Those are rewritten for each job. Binary files are not: a path of another length would break
them.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from fleet.base.files import remove, walk
from fleet.repo.copies import Copier, keep_times, make_folders
from fleet.repo.git import join, split
from fleet.repo.manifest import Manifest

_RELOCATION = "relocation.json"
_LARGEST_TEXT = 4 << 20  # bytes


@contextlib.contextmanager
def saving(
    cache: Path, checkout: Path, paths: Iterable[str], extras: Iterable[str], home: Path, *, relocatable: bool
) -> Iterator[Path]:
    """Save `paths` of the checkout, and the home, as a cache that appears whole or not at all. Yields it, to add to.

    `extras` are the paths that must stay out of commits. `relocatable` is for jobs that will see their checkout and
    home at other paths.
    """
    partial = cache.with_name(f"{cache.name}.partial")
    remove(partial)
    (partial / "files").mkdir(parents=True)
    copier = Copier()
    for path in paths:
        copier.copy(checkout / path, partial / "files", path)
    copier.copy(home, partial, "home")
    (partial / "withheld").write_bytes(join(extras))
    if relocatable:
        _note_relocations(partial, {"files": checkout, "home": home})
    yield partial
    os.rename(partial, cache)


def restore(cache: Path, checkout: Path, home: Path) -> list[str]:
    """Copy the cache into a checkout and a home, and return the paths that must stay out of commits."""
    copier, places = Copier(), {"files": checkout, "home": home}
    home.mkdir(parents=True, exist_ok=True)
    _relocate(cache, places)  # first, since a copy overwrites nothing
    for part, place in places.items():
        copier.copy(cache / part, place, ".")
    return split((cache / "withheld").read_bytes())


def remove_restored(checkout: Path, manifest: Manifest, trash: Path) -> None:
    """Remove the folders that `restore` made: a hundred worktrees must not keep a hundred node_modules.

    Deleting one takes seconds, so where it can be, it is only moved into `trash`.
    """
    top = checkout.parent.resolve() / checkout.name
    for name in (path.removesuffix("/") for path in manifest.extras if path.endswith("/")):
        if name not in manifest.stamps and os.path.realpath(top / name) == str(top / name):  # untracked, behind no link
            try:
                os.rename(top / name, trash / os.urandom(8).hex())
            except OSError:
                remove(top / name)


def _note_relocations(cache: Path, origins: Mapping[str, Path]) -> None:
    """Record which files of the cache name one of `origins`, the folders from which its parts were copied."""
    pattern = _any_of(*origins.values())
    naming = []
    for part in origins:
        paths = (Path(entry.path) for entry in walk(cache / part))
        naming += [str(path.relative_to(cache)) for path in paths if pattern.search(_text_of(path))]
    (cache / _RELOCATION).write_text(json.dumps({"origins": origins, "naming": naming}, default=str))


def _relocate(cache: Path, places: Mapping[str, Path]) -> None:
    """Write the recorded files into `places`, with the old folders' paths replaced. Nothing is overwritten."""
    if not (cache / _RELOCATION).exists():
        return
    recorded = json.loads((cache / _RELOCATION).read_bytes())
    moves = {os.fsencode(origin): os.fsencode(places[part]) for part, origin in recorded["origins"].items()}
    pattern = _any_of(*recorded["origins"].values())
    for name in recorded["naming"]:
        part, _, relative = name.partition("/")
        source, target = cache / name, places[part] / relative
        if not make_folders(places[part], Path(relative).parent) or os.path.lexists(target):
            continue
        text = pattern.sub(lambda found: moves[found[0]], _text_of(source))
        if source.is_symlink():
            os.symlink(text, target)
        else:
            target.write_bytes(text)
            target.chmod(source.stat().st_mode & 0o777)
        keep_times(source.lstat(), target)


def _any_of(*folders: str | Path) -> re.Pattern[bytes]:
    return re.compile(b"|".join(re.escape(os.fsencode(folder)) for folder in folders))


def _text_of(path: Path) -> bytes:
    """Return a link's target or a text file's content, and nothing for anything else."""
    if path.is_symlink():
        return os.fsencode(os.readlink(path))
    content = path.read_bytes() if path.is_file() and path.stat().st_size <= _LARGEST_TEXT else b""
    return b"" if b"\0" in content else content
