import pytest

from fleet.repo import bundles, screening
from fleet.repo.checkouts import UnsafeWork
from fleet.repo.remote import RETURNED_BUNDLE, NodeCheckout, RemoteCheckout, RemoteCheckouts, node_repository
from fleet.repo.repository import Repository
from fleet.sandbox import backend
from tests.support.git import commit, git, write

RULE = "*.dat filter=rot13\n"


@pytest.fixture
def small_limits(monkeypatch):
    for name, size in {"FILE_LIMIT": 1000, "TOTAL_LIMIT": 2500, "_KEPT_OF_TOO_MUCH": 250}.items():
        monkeypatch.setattr(screening, name, size)


def refusal(bench, script):
    with pytest.raises(UnsafeWork) as refused:
        bench.work(script)
    return refused.value


@pytest.mark.parametrize("place", ["base", "folder", "local", "personal", "macro", "worker"])
def test_a_rule_counts_wherever_git_would_find_it(make_bench, top, home, place):
    git(top, "config", "filter.rot13.clean", "tr a-z n-za-m")
    committed = {
        "base": {".gitattributes": RULE},
        "folder": {"src/.gitattributes": RULE},
        "macro": {".gitattributes": "[attr]hidden filter=rot13\n", "src/.gitattributes": "*.dat hidden\n"},
    }
    commit(top, committed.get(place, {"c": ""}))
    write(top, {".git/info/attributes": RULE * (place == "local")})
    write(home, {".config/git/attributes": RULE * (place == "personal")})
    rules = f"printf '{RULE}' >.gitattributes" if place == "worker" else "rm -f .gitattributes src/.gitattributes"
    bench = make_bench()
    refused = refusal(bench, f"{rules}; echo x >src/new.dat; echo x >plain")
    assert list(refused.withheld) == ["src/new.dat"] and "plain" in bench.changed(refused.tree)


def test_a_filter_that_is_not_configured_counts_only_if_skipping_it_looks_like_a_leak(make_bench, top):
    rules = {"a": "git-crypt-team", "b": "crypt", "c.psd": "annex", "d.key": "mine", "e.ipynb": "nbstripout"}
    commit(top, {".gitattributes": "".join(f"{path} filter={name}\n" for path, name in rules.items())})
    assert set(refusal(make_bench(), f"echo x | tee {' '.join(rules)}").withheld) == set(rules) - {"e.ipynb"}


def test_a_filtered_file_may_be_touched_or_deleted_but_not_edited(make_bench, top):
    commit(top, {".gitattributes": "*.dat filter=crypt\n", "1.dat": "one", "2.dat": "two"})
    bench = make_bench()
    assert bench.work("touch 1.dat; rm 2.dat; ln -s a.txt 3.dat") == {"2.dat": "D", "3.dat": "A"}
    assert set(refusal(bench, "echo x >>1.dat; mv a.txt 4.dat").withheld) == {"1.dat", "4.dat"}


def test_a_large_file_of_the_base_may_be_touched_or_moved_but_not_edited(make_bench, top, small_limits):
    commit(top, {"one": "1" * 2000, "two": "2" * 2000})
    bench = make_bench()
    assert bench.work("touch one; mv two moved; head -c 1000 one >fits") == {"two": "D", "moved": "A", "fits": "A"}
    assert list(refusal(bench, "echo x >>one").withheld) == ["one"]


def test_of_too_much_in_all_only_the_small_files_are_imported(bench, small_limits):
    refused = refusal(bench, "for n in 1 2 3; do yes $n | head -c 900 >part$n; done; echo x >notes")
    assert "part1, part2, part3: the limit for all" in str(refused) and bench.changed(refused.tree) == {"notes": "A"}


def test_a_node_sends_back_nothing_that_is_withheld(bench, top, tmp_path):
    write(top, {".git/info/attributes": "*.dat filter=crypt\n*.psd filter=lfs\n"})
    shipped = RemoteCheckouts(bench.repository, bench.layout, bench.sandbox, {}, None, bench.refs)
    checkout, node = bench.worktree(), tmp_path / "node"
    shipped.prepare(checkout)
    (node / "copies").mkdir(parents=True)
    remote = RemoteCheckout.load(checkout.scratch)
    bundles.pack(bench.repository, bench.base, [], node / "bundle")
    bundles.keep(node_repository(node / "git", remote), node / "bundle")
    received = NodeCheckout(remote, Repository(node / "copies", node / "git"), None, node / "job", backend("bwrap"))
    received.prepare_as_sender(str(top))
    write(received.path, {"new.dat": "hunter2", "new.psd": "layers", "plain": "x"})
    with open(received.path / "large", "wb") as file:
        file.truncate(300_000_000)
    received.pack_result(checkout.scratch / RETURNED_BUNDLE).store(checkout.scratch)
    with pytest.raises(
        UnsafeWork, match=r"large: the limit.*new\.dat: git stores it.*new\.psd: git stores it"
    ) as refused:
        shipped.snapshot(checkout)
    assert bench.changed(refused.value.tree) == {"plain": "A"}
    assert "hunter2" not in git(top, "cat-file", "--batch-all-objects", "--batch")


def test_a_configured_filter_passes_only_if_it_is_known_to_do_no_more_than_tidy(make_bench, top):
    rules = {"crypto.ipynb": "nbstripout", "b.ipynb": "jupytext", "c.ipynb": "nbstripout-crypt", "d.ipynb": "mine"}
    for name in rules.values():
        git(top, "config", f"filter.{name}.clean", "cat")
    rules["e.dat"] = "crypt"
    commit(top, {".gitattributes": "".join(f"{path} filter={name}\n" for path, name in rules.items())})
    script = f"echo 'e.dat filter=nbstripout' >>.gitattributes; echo x | tee {' '.join(rules)}"
    assert set(refusal(make_bench(), script).withheld) == {"c.ipynb", "d.ipynb", "e.dat"}
