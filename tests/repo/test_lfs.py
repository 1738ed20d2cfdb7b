import hashlib
import os
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from fleet.base.errors import FleetError
from fleet.base.files import remove
from fleet.repo import lfs_changes, patches, screening
from fleet.repo.checkouts import UnsafeWork
from fleet.repo.in_place import SnapshotRequest
from fleet.repo.lfs import LfsStore, Pointer, lacking, less_unchanged
from fleet.repo.missing import require_complete
from fleet.repo.repository import Repository
from fleet.repo.snapshots import PathFilters
from tests.support.git import commit, git, make_repository, write
from tests.support.parts import LFS_RULE, add_submodule, lfs_content, use_lfs


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    top = make_repository(tmp_path_factory.mktemp("lfs"), {"a.txt": "a\n", "raw.bin": "before LFS\n"})
    use_lfs(top, {"logo.bin": "logo\n", "art/é 1.bin": "art\n", "empty.bin": ""})
    return top


@pytest.fixture
def top(made, tmp_path):
    return shutil.copytree(made, tmp_path / "my repo é", symlinks=True)


def pointer_to(text):
    return Pointer(hashlib.sha256(text.encode()).hexdigest(), len(text))


def stored(top):
    return {file.read_text() for file in LfsStore(Repository(top)).objects.glob("*/*/*")}


def refusal(bench, script):
    with pytest.raises(UnsafeWork) as refused:
        bench.work(script)
    return refused.value


@pytest.mark.parametrize("kind", ["default", "lfs.storage", "no sandbox"])
def test_files_hold_their_content_git_works_and_changes_land_as_pointers(make_bench, top, tmp_path, kind):
    commit(top, {"raw.bin": None})
    before = stored(top)
    if kind != "default":
        git(top, "config", "lfs.storage", (top / ".git/lfs").rename(tmp_path / "else where"))
    bench = make_bench("none" if kind == "no sandbox" else "bwrap")
    checkout = bench.worktree()
    script = """
    git status --porcelain; cat logo.bin art/*; touch art/*
    echo spoilt >logo.bin; git stash -q; cat logo.bin
    echo second >logo.bin; echo new >new.bin; chmod +x new.bin; git add -A; git commit -qm Draw
    git show HEAD:new.bin | head -c 8; git status --porcelain; echo third >logo.bin; git diff --name-only
    """
    assert bench.run(checkout, script).splitlines() == ["logo", "art", "logo", "version logo.bin"]
    assert stored(top) == before
    tree = bench.checkouts.snapshot(checkout)
    assert bench.changed(tree) == {"logo.bin": "M", "new.bin": "A"}
    assert [lfs_content(top, tree, name) for name in ("logo.bin", "new.bin")] == ["third", "new"]
    assert git(top, "ls-tree", tree, "new.bin").startswith("100755") and "second\n" not in stored(top)
    assert git(checkout.path, "status", "--porcelain") == "M  logo.bin\nA  new.bin"


def test_git_reads_no_lfs_file_of_a_fresh_checkout_and_works_in_a_read_only_one(bench):
    script = "cat logo.bin; git diff-files --name-only -- logo.bin art; git cat-file --filters HEAD:logo.bin"
    assert bench.run(bench.throwaway(writable=False), script) == "logo\nlogo"


def test_a_job_cannot_write_the_users_store(bench, top):
    before = stored(top)
    bench.work('for f in $(find -L /fleet-git -path "*/lfs*" -type f); do echo spoilt >"$f" || true; done; >logo.bin')
    assert stored(top) == before


def test_files_may_be_touched_moved_with_their_rules_linked_or_deleted(make_bench, top):
    commit(top, {"art/.gitattributes": "*.psd filter=lfs\n", "art/a.psd": "layers\n"})
    bench = make_bench()
    checkout = bench.throwaway()
    bench.run(checkout, "touch raw.bin; mv art media; rm logo.bin; ln -s /etc/hostname link.bin")
    tree = bench.checkouts.snapshot(checkout)
    assert lfs_content(top, tree, "media/a.psd") == "layers" and git(top, "show", f"{tree}:link.bin") == "/etc/hostname"
    assert "raw.bin" not in bench.changed(tree) and bench.changed(tree)["logo.bin"] == "D"


def test_a_pointer_that_a_worker_writes_is_refused_unless_the_commit_has_it(bench, top):
    git(top, "checkout", "--quiet", "-b", "private")
    commit(top, {"private.bin": "private\n"})
    texts = {f"{name}.bin": pointer_to(f"{name}\n").text.decode() for name in ("absent", "private", "art")}
    refused = refusal(bench, "; ".join(f"printf '{text}' >{name}" for name, text in texts.items()))
    assert set(refused.withheld) == {"absent.bin", "private.bin"} and "Put the file's content there" in str(refused)
    assert lfs_content(top, refused.tree, "art.bin") == "art"


def test_a_conflict_may_be_resolved_by_keeping_one_sides_pointer_and_not_both(bench, top):
    sides = []
    for text in ("ours\n", "theirs\n"):
        git(top, "checkout", "--quiet", "--detach", "main")
        sides.append(commit(top, {"logo.bin": text}))
    merge = bench.repository.merge(*sides)
    checkout = bench.throwaway(commit=bench.repository.commit(merge.tree, sides, "Merge\n", 1))
    bench.run(checkout, "sed -i '/^<</,/^==/d; /^>>/d' logo.bin")
    assert (
        merge.conflicts == ["logo.bin"] and lfs_content(top, bench.checkouts.snapshot(checkout), "logo.bin") == "theirs"
    )
    for script in ("sed -i '/^[<=>]/d' logo.bin", "echo >>logo.bin"):  # neither may be stored as the file's content
        bench.run(checkout, script)
        with pytest.raises(UnsafeWork, match="lines of Git LFS pointers"):
            bench.checkouts.snapshot(checkout)


def test_a_worker_can_neither_hide_a_file_in_lfs_nor_take_one_out(bench):
    refused = refusal(bench, "git lfs track '*.py'; echo code >hidden.py")
    assert set(refused.withheld) == {"hidden.py"} and "differ on whether Git LFS stores it" in str(refused)
    refused = refusal(bench, "rm .gitattributes; echo plain >logo.bin")
    assert set(refused.withheld) == {".gitattributes", "logo.bin"} and bench.changed(refused.tree) == {}
    assert bench.work("echo '*.txt text' >>.gitattributes") == {".gitattributes": "M"}


def test_lfs_content_has_a_limit_of_its_own(bench, top, monkeypatch):
    monkeypatch.setattr(screening, "FILE_LIMIT", 1000)
    monkeypatch.setattr(lfs_changes, "LFS_LIMIT", 5000)
    refused = refusal(bench, "yes 1 | head -c 2000 >fits.bin; yes 2 | head -c 4000 >more.bin; truncate -s 1T huge.bin")
    assert set(refused.withheld) == {"more.bin", "huge.bin"} and bench.changed(refused.tree) == {"fits.bin": "A"}
    assert max(map(len, stored(top))) == 2000


def test_no_tree_names_an_object_that_could_not_be_stored(bench, top):
    remove(top / ".git/lfs/tmp")
    write(top, {".git/lfs/tmp": "in the way"})
    with pytest.raises(FleetError, match="lfs/tmp"):
        bench.work("echo new >logo.bin")
    assert pointer_to("new\n").oid not in git(top, "cat-file", "--batch-all-objects", "--batch")


def test_in_place_a_change_is_recorded_as_a_pointer_and_the_file_stays(bench, top):
    def snapshot():
        return bench.checkouts.snapshot_in_place(SnapshotRequest(bench.base), bench.layout.run)

    assert bench.changed(snapshot()) == {}
    write(top, {"logo.bin": "edited\n"})
    assert lfs_content(top, snapshot(), "logo.bin") == "edited" and (top / "logo.bin").read_text() == "edited\n"
    write(top, {"logo.bin": "logo\n"})
    assert bench.changed(snapshot()) == {}


def test_a_file_that_the_user_only_touched_is_not_called_uncommitted(top, repository):
    write(top, {"logo.bin": "logo\n", "art/é 1.bin": "ART\n"})
    os.utime(top / "logo.bin", (0, 0))
    assert less_unchanged(repository, repository.uncommitted()) == ["art/é 1.bin"]


def test_a_link_that_replaces_a_folder_while_fleet_reads_in_place_is_not_followed(bench, top, tmp_path):
    write(tmp_path, {"private/key.bin": "private"})
    (top / "swapped").symlink_to(tmp_path / "private")
    store, rules = LfsStore(bench.repository), {"swapped/key.bin": "lfs"}
    sandboxed = SimpleNamespace(folder=top, commit="")
    pointers, withheld = lfs_changes.store_changes(sandboxed, store, {"swapped/key.bin": 7}, PathFilters(rules, rules))
    assert (pointers, list(withheld)) == ({}, ["swapped/key.bin"]) and "private" not in stored(top)


def test_set_ups_build_is_stale_only_for_a_file_that_changed(bench, top):
    setup, cache = bench.throwaway("setup"), bench.layout.run / "seeds" / "1"
    git(top, "checkout", "--quiet", "--detach")
    changed = commit(top, {"logo.bin": "stored before set-up ran\n"})
    bench.run(setup, "cat logo.bin art/* >built")
    bench.checkouts.save_setup_cache(setup, cache)
    script = "find logo.bin art -type f -newer built; git diff-files --name-only -- logo.bin art"
    assert bench.run(bench.throwaway(commit=changed, setup_cache=cache), script) == "logo.bin"


def test_a_submodule_has_its_lfs_files_from_its_own_store(make_bench, top, tmp_path):
    outer = make_repository(tmp_path / "outer")
    add_submodule(outer, top, "lib")
    with pytest.raises(FleetError, match=r"logo\.bin, in the submodule lib") as refused:
        require_complete(Repository(outer), git(outer, "rev-parse", "HEAD"))
    subprocess.run(str(refused.value).rpartition(f"{outer}: ")[2], shell=True, cwd=outer, check=True)
    bench = make_bench(repository=Repository(outer))
    assert bench.work("grep -q logo lib/logo.bin; touch lib/logo.bin; git -C lib diff --quiet -- logo.bin") == {}
    assert list(refusal(bench, "echo LOGO >lib/logo.bin").withheld) == ["lib/logo.bin"]


def test_missing_content_is_refused_with_the_command_that_fetches_it_unless_it_is_excluded(make_bench, top, tmp_path):
    git(top, "clone", "--quiet", top.as_uri(), fresh := tmp_path / "fresh")
    git(fresh, "config", "lfs.fetchexclude", "other, art")
    with pytest.raises(FleetError, match=r"lacks the content of logo\.bin, in the base") as refused:
        require_complete(Repository(fresh), git(fresh, "rev-parse", "HEAD"))
    subprocess.run(str(refused.value).rpartition(f"{fresh}: ")[2], shell=True, cwd=fresh, check=True)
    bench = make_bench(repository=Repository(fresh))
    require_complete(bench.repository, bench.base)
    assert bench.run(checkout := bench.throwaway(), "cat logo.bin; head -c 7 art/*; touch art/*") == "logo\nversion"
    assert bench.changed(bench.checkouts.snapshot(checkout)) == {}


def test_a_commits_lfsconfig_counts_but_no_file_of_the_hosts_that_it_includes(top, tmp_path):
    write(tmp_path, {"hosts": (exclude := "[lfs]\nfetchexclude = *\n")})
    own, included = (commit(top, {".lfsconfig": text}) for text in (exclude, f"[include]\npath = {tmp_path}/hosts\n"))
    git(top, "config", "lfs.storage", "empty")
    assert lacking(Repository(top), own) == [] and "logo.bin" in lacking(Repository(top), included)


def test_a_common_files_command_cannot_land_a_pointer_without_its_object(bench, tmp_path):
    checkout = bench.throwaway()
    bench.run(checkout, f"echo made >new.bin; {patches.recording(bench.base, 'new.*', '/tmp/patch')}")
    with pytest.raises(FleetError, match=r"new\.bin through a filter"):
        patches.apply(bench.repository, bench.base, bench.base, checkout.scratch / "tmp/patch", lambda path: True)


def test_a_rule_in_the_users_own_attributes_counts_too(make_bench, top):
    write(top, {".git/info/attributes": LFS_RULE.replace("bin", "dat")})
    commit(top, {"a.dat": "data\n"})
    bench = make_bench()
    bench.run(checkout := bench.throwaway(), "grep -q data a.dat; touch a.dat; git diff --quiet a.dat; echo b >b.dat")
    assert lfs_content(top, bench.checkouts.snapshot(checkout), "b.dat") == "b"
