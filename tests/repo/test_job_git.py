"""What a job's private git folder offers besides its own branch: refs to compare with, and a place for hooks."""

from types import SimpleNamespace

import pytest

from fleet.repo import bundles
from fleet.repo.remote import NodeCheckout, RemoteCheckout, RemoteCheckouts, node_repository
from fleet.repo.repository import Repository
from fleet.runner.own_commits import save_bodies
from tests.support.git import commit, git

LIST = "git for-each-ref --format='%(refname) %(symref)'"


@pytest.fixture
def top(top, tmp_path):
    git(top, "tag", "v1")
    git(top, "clone", "--quiet", ".", clone := tmp_path / "clone")
    git(clone, "remote", "set-url", "origin", "https://token@example.com/x")
    git(clone, "branch", "private")
    return clone


def test_the_bases_branch_and_remote_tracking_refs_can_be_named_and_no_other_branch(make_bench, top):
    bench = make_bench()
    bench.refs.pin_base(bench.base)
    git(top, "checkout", "--quiet", "private")
    bench.worktree("sibling")
    script = f"""
    echo 'space ' >a.txt; git commit -qam x; git diff --check origin/main...HEAD >&- || echo caught
    git merge-base main HEAD; git rev-parse origin; git describe --tags --abbrev=0
    grep -rl token "$(git rev-parse --git-dir)" || {LIST}
    """
    assert make_bench().run(bench.worktree(), script).splitlines() == [
        *("caught", bench.base, bench.base, "v1", "refs/heads/fleet/f/workers/w ", "refs/heads/main "),
        *("refs/remotes/origin/HEAD refs/remotes/origin/main", "refs/remotes/origin/main ", "refs/tags/v1 "),
    ]


def test_a_node_gets_those_refs_too_even_if_it_has_the_jobs_commit_already(make_bench, top, tmp_path):
    (node := tmp_path / "node").mkdir()
    bench = make_bench()
    checkout = bench.throwaway()
    checkout.scratch.mkdir(parents=True)
    for text in ("newer", "newest"):
        git(top, "update-ref", "refs/remotes/origin/main", newer := commit(top, {"later": text}))
        RemoteCheckouts(bench.repository, bench.layout, bench.sandbox, {}, None, bench.refs).prepare(checkout)
        remote = RemoteCheckout.load(checkout.scratch)
        there, wanted = node_repository(node / "git", remote), (remote.commit, *remote.ref_commits)
        bundles.pack(bench.repository, remote.commit, bundles.tips(there, *wanted), node / "bundle", remote.ref_commits)
        bundles.keep(there, node / "bundle")
        assert bundles.tips(there, *wanted) is None
    bench.checkouts = NodeCheckout(remote, Repository(node, node / "git"), None, node / "job", bench.sandbox)
    assert bench.run(checkout, "git rev-parse main; git show origin/HEAD:later") == f"{newer}\nnewest"


@pytest.mark.parametrize("branch", ["work", "work/topic"])
def test_a_base_branch_called_work_is_not_taken_for_the_jobs_own(bench, top, branch):
    git(top, "branch", branch)
    bench.refs.pin_base(bench.base, branch)
    checkout = bench.throwaway(commit=commit(top, {"later": "x"}))
    assert bench.run(checkout, f"git diff --name-only {branch}...HEAD") == "later"


@pytest.mark.parametrize("folder", ['"$(git rev-parse --git-path hooks)"', ".husky"])
def test_a_hook_that_set_up_installs_runs_in_jobs_and_never_on_the_host(make_bench, top, tripwire, folder):
    bench = make_bench("none")  # so that a hook run by any of fleet's git calls would leave its mark
    setup, cache = bench.throwaway("setup"), bench.layout.run / "seeds" / "1"
    script = f"""
    if [ {folder} = .husky ]; then mkdir .husky; git config core.hooksPath .husky; fi
    mkdir build; echo hooked >build/tool
    printf '#!/bin/sh\\ncat "%s"' "$PWD/build/tool" >{folder}/pre-commit; chmod +x {folder}/pre-commit
    """
    bench.run(setup, script)
    bench.checkouts.save_setup_cache(setup, cache)
    bench.checkouts.discard(setup)
    checkout = bench.worktree()._replace(setup_cache=cache)
    names = "post-checkout post-index-change reference-transaction"
    script = f"echo x >a.txt; git commit -qam x; for name in {names}; do cp {tripwire} {folder}/$name; done"
    assert bench.run(checkout, script) == "hooked"
    bench.checkouts.snapshot(checkout)
    bench.checkouts.discard(checkout)
    bench.checkouts.cleanup(force=False)
    assert not tripwire.with_name("tripped").exists() and not (top / ".git/hooks/pre-commit").exists()


def test_the_messages_of_commits_that_an_agent_rebased_are_kept(bench):
    script = """
    for n in 1 2; do echo $n >b; git add b; git commit -qm "Step $n" -m "Closes #$n"; done
    echo 3 >b; git commit -qa --fixup HEAD; GIT_EDITOR=true git rebase -qi --autosquash HEAD~3
    git rebase -q --signoff HEAD~2
    """
    bench.run(checkout := bench.throwaway(), script)
    save_bodies(checkout.scratch / "git", SimpleNamespace(redact_text=str))
    signed = "Signed-off-by: fleet worker <worker@fleet.localhost>"
    assert bench.checkouts.messages(checkout) == [f"Step {n}\n\nCloses #{n}\n\n{signed}" for n in (1, 2)]
