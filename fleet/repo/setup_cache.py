"""The setup cache: the files that a plan's `setup` command left, saved once and given to each job.

A cache is a folder with `files/` (from the checkout), `home/`, `withheld` (the paths that stay out of commits), and
what file_times.py records. `shared/files/` and `shared/home/` hold what is too large to copy for each job. They become
the lower layers of its checkout and its home, and are copied only where no overlay works.

Without a sandbox each job has its checkout at another path, and a virtual environment names its own folder in scripts,
links and `.pth` files. Those are rewritten for each job. Binary files are not: a path of another length would break
them.
"""

import contextlib
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.agents.home import FOLDER
from fleet.base.files import remove, walk
from fleet.repo.copies import Copier, keep_times, make_folders
from fleet.repo.git import join, split
from fleet.repo.manifest import Manifest
from fleet.repo.paths import Paths, is_cache
from fleet.repo.setup_layers import SHARED, add_sample, large

_RELOCATION = "relocation.json"
_LARGEST_TEXT = 4 << 20  # bytes
_GIT_RULES = (".gitignore", ".gitattributes")


class Restored(NamedTuple):
    """What a job has of a cache."""

    withheld: list[str]  # the paths that must stay out of commits
    lower: str | None = None  # the folder to show beneath its checkout
    home_lower: str | None = None


@contextlib.contextmanager
def saving(
    cache: Path, checkout: Path, paths: list[str], extras: list[str], home: Path, *, relocatable: bool
) -> Iterator[Path]:
    """Save `paths` of the checkout, and the home, as a cache that appears whole or not at all. Yields it, to add to.

    `extras` are the paths that must stay out of commits. `relocatable` is for jobs that will see their checkout and
    home at other paths.
    """
    partial = cache.with_name(f"{cache.name}.partial")
    remove(partial)
    (partial / "files").mkdir(parents=True)
    (partial / "home").mkdir()
    in_home = os.listdir(home)
    shared = set() if relocatable else large(checkout, paths)
    shared_in_home = set() if relocatable else large(home, set(in_home) - {FOLDER})  # the runner writes in that one
    _save(checkout, [*(set(paths) - shared), *_rules_in(checkout, shared, Paths(extras))], partial / "files")
    _save(checkout, shared, partial / SHARED / "files")
    _save(home, set(in_home) - shared_in_home, partial / "home")
    _save(home, shared_in_home, partial / SHARED / "home")
    if shared or shared_in_home:
        add_sample(partial)
    (partial / "withheld").write_bytes(join(extras))
    if relocatable:
        _note_relocations(partial, {"files": checkout, "home": home})
    yield partial
    os.rename(partial, cache)


def restore(cache: Path, checkout: Path, home: Path, *, overlay: bool) -> Restored:
    """Copy the cache into a checkout and a home. With `overlay`, its shared part is left for the sandbox to show."""
    copier, places = Copier(), {"files": checkout, "home": home}
    home.mkdir(parents=True, exist_ok=True)
    _relocate(cache, places)  # first, since a copy overwrites nothing
    for part, place in places.items():
        copier.copy(cache / part, place, ".")
        if not overlay:
            copier.copy(cache / SHARED / part, place, ".")
    lowers = (cache / SHARED / part for part in places)
    withheld = split((cache / "withheld").read_bytes())
    return Restored(withheld, *(str(lower) if overlay and lower.exists() else None for lower in lowers))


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


def _save(top: Path, paths: Collection[str], folder: Path) -> None:
    """Copy these paths of `top` into `folder`. The folders on the way to them keep their modes and times too."""
    copier = Copier()
    for path in paths:
        folder.mkdir(parents=True, exist_ok=True)
        copier.copy(top / path, folder, path)
    for parent in {parent for path in paths for parent in Path(path).parents}:
        (folder / parent).chmod((status := (top / parent).lstat()).st_mode & 0o777 | 0o700)
        keep_times(status, folder / parent)


def _rules_in(checkout: Path, shared: Iterable[str], withheld: Paths) -> Iterator[str]:
    """Yield the shared files that tell git what to commit. A snapshot sees no lower layer, so they are copied too."""
    for path in shared:
        below = walk(checkout / path) if path.endswith("/") and not (path in withheld or is_cache(path)) else ()
        for file in (path, *(os.path.relpath(entry.path, checkout) for entry in below if entry.name in _GIT_RULES)):
            folder, name = os.path.split(file)
            if name in _GIT_RULES and not (folder in withheld or is_cache(folder)):
                yield file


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
