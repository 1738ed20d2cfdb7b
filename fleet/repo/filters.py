"""Git's content filters, such as git-crypt and LFS. Fleet runs none, so it must not commit a file that needs one."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from fleet.base.files import read_text
from fleet.repo.git import Git, join

ATTRIBUTES = ".gitattributes"
RULES_LIMIT = 1 << 20  # bytes
# Words that suggest encryption, in a filter's name or in a file's path, and the names of other stores for content.
_SECRET = re.compile(
    r"crypt|secret|cipher|credential|passw|vault|strongbox|redact|openssl|sops"
    r"|(?<![a-z])(?:age|enc|aes|gpg|pgp|kms|seal|sealed|private|env|keys?|pem)(?![a-z])",
    re.IGNORECASE,
)
_STORE = re.compile(r"(?<![a-z])(?:lfs|annex|fat|media)(?![a-z])", re.IGNORECASE)
# Filters that only tidy a file, so that it does no harm to store one as it is.
_TIDYING = (
    "clean-nbs",
    "jupytext",
    "nb-clean",
    "nbstripout",
    "nbstripout-fast",
    "nbwipers",
    "strip-notebook-output",
)


class Filters(NamedTuple):
    """The user's rules on filters, as text that no worker can have edited."""

    committed: dict[str, str]  # the base commit's .gitattributes files, by path
    local: str  # .git/info/attributes
    personal: str  # core.attributesFile
    configured: list[str]  # the names of the filters that would change what this machine's git stores

    @property
    def mention_a_filter(self) -> bool:
        return any("filter" in text for text in (self.local, self.personal, *self.committed.values()))

    def may_apply(self, folder: Path, paths: list[str]) -> bool:
        """Whether these rules, or the .gitattributes files above the paths in `folder`, mention a filter."""
        above = {parent for each in set(map(os.path.dirname, paths)) for parent in Path(each, ATTRIBUTES).parents}
        present = (read_text(folder / parent / ATTRIBUTES, RULES_LIMIT) or "" for parent in above)
        return self.mention_a_filter or any("filter" in text for text in present)

    def needed(self, attributes: list[str]) -> dict[str, str]:
        """Return the filter of each path that must not be stored unfiltered, from `git check-attr -z filter`.

        The user's git skips a filter that is not configured, and so does fleet, unless that looks like a leak. Fleet
        also skips the filters that are known only to tidy a file.
        """
        named = zip(attributes[::3], attributes[2::3], strict=True)
        return {
            path: name
            for path, name in named
            if name not in ("unspecified", "unset", "set", *_TIDYING)
            and (name in self.configured or _STORE.search(name) or _SECRET.search(f"{name} {path}"))
        }

    def needed_in(self, working_tree: Git, scratch_file: Path, paths: list[str]) -> dict[str, str]:
        """Return `needed` for paths in a working tree of the user's own, where the host's git may run."""
        scratch_file.write_text(self.personal, encoding="utf-8")
        try:
            asked = ("-c", f"core.attributesFile={scratch_file}", "check-attr", "-z", "--stdin", "filter")
            return self.needed(working_tree(*asked, stdin=join(paths)).fields)
        finally:
            scratch_file.unlink()
