"""What a checkout gets besides its commit: copies of the user's ignored files, and what set-up left."""

import os
from collections.abc import Iterable
from pathlib import Path

from fleet.base.files import remove
from fleet.spec.globs import matcher
from fleet.workspace import relocation
from fleet.workspace.copies import Copier
from fleet.workspace.git import join, split
from fleet.workspace.origin import Origin
from fleet.workspace.paths import Paths
from fleet.workspace.repository import Repository


def files_to_copy(repository: Repository, globs: tuple[str, ...] | None, entries: Paths) -> list[str]:
    """The ignored files of the user's checkout that `globs`, or else .worktreeinclude, names."""

    def listed(rules: str) -> list[str]:
        options = ("-z", "--others", "--ignored", rules, "--", *entries.exclusions())
        return repository.working_tree()("ls-files", *options).fields

    include = repository.top / ".worktreeinclude"
    if globs:
        wanted = matcher(globs)
    elif globs is None and include.is_file():
        wanted = set(listed(f"--exclude-from={include}")).__contains__
    else:
        return []
    return [path for path in listed("--exclude-standard") if not path.endswith("/") and wanted(path)]


def save_seed(
    seed: Path, checkout: Path, paths: Iterable[str], withheld: Iterable[str], home: Path, *, moves: bool
) -> None:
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
        relocation.record(partial, {"files": checkout, "home": home})
    os.rename(partial, seed)


def plant_seed(seed: Path, checkout: Path, home: Path) -> list[str]:
    """Copy the seed into a checkout and a home, and return the paths that must stay out of commits."""
    copier, places = Copier(), {"files": checkout, "home": home}
    home.mkdir(parents=True, exist_ok=True)
    relocation.plant(seed, places)  # first, for a copy leaves alone what is there
    for part, place in places.items():
        copier.place(seed / part, place, ".")
    return split((seed / "withheld").read_bytes())


def uproot(checkout: Path, origin: Origin, trash: Path) -> None:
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
