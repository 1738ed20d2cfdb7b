"""Repositories with submodules and with files in Git LFS, made by git and git-lfs themselves."""

from tests.support.git import commit, git, make_repository

LOCAL = ("-c", "protocol.file.allow=always")  # without which git clones no submodule from a folder
LFS_RULE = "*.bin filter=lfs diff=lfs merge=lfs -text\n"


def add_submodule(top, source, path, *options):
    git(top, *LOCAL, "submodule", "--quiet", "add", *options, source, path)
    git(top, *LOCAL, "submodule", "--quiet", "update", "--init", "--recursive")
    git(top, "commit", "--quiet", "-m", f"Add {path}")


def library(folder):
    """A repository with the tag v1, an ignored `out`, and the submodule `deep`."""
    deep = make_repository(folder / "deep", {"core": "core\n"})
    made = make_repository(folder / "library", {"code": "code\n", ".gitignore": "out\n"})
    add_submodule(made, deep, "deep")
    git(made, "tag", "-m", "Release", "v1")
    return made


def use_lfs(top, files):
    """Set up git-lfs in the repository alone, and commit these files with a rule for *.bin."""
    git(top, "lfs", "install", "--local", "--skip-repo")
    return commit(top, {".gitattributes": LFS_RULE, **files}, "Use LFS")


def lfs_content(top, rev, path):
    """The content of a file that the commit has as a pointer, as git-lfs finds it in the local store."""
    assert git(top, "show", f"{rev}:{path}").startswith("version https://git-lfs")
    return git(top, "cat-file", "--filters", "--path=any.bin", f"{rev}:{path}")
