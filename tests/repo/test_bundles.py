import pytest

from fleet.base.errors import FleetError
from fleet.repo import bundles
from fleet.repo.repository import Repository
from tests.support.git import commit, git, make_repository


def test_a_partial_clone_is_told_from_a_shallow_one_which_can_travel(tmp_path):
    origin = make_repository(tmp_path / "origin", {"a": "old"})
    head = commit(origin, {"a": "new"})
    git(origin, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", origin.as_uri(), "partial")
    git(tmp_path, "clone", "--depth=1", origin.as_uri(), "shallow")
    with pytest.raises(FleetError, match=r"is a partial clone.*without --filter"):
        bundles.pack(Repository(tmp_path / "partial"), head, [], tmp_path / "bundle")

    bundles.pack(Repository(tmp_path / "shallow"), head, [], tmp_path / "bundle")
    git(tmp_path, "init", "--bare", "node")
    (tmp_path / "node/shallow").write_text(f"{head}\n")
    bundles.keep(node := Repository(tmp_path / "node", tmp_path / "node"), tmp_path / "bundle")
    assert bundles.tips(node, head) is None and node.read(head, "a") == b"new"
