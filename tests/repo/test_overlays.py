"""Large parts of a setup cache reach jobs through an overlay, and are copied where none works."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from fleet.base.files import walk
from fleet.repo.copies import Copier
from fleet.repo.setup_layers import flatten
from fleet.sandbox.overlays import UNFIT, give_up_if_refused
from fleet.sandbox.rights import Mount, Rights
from tests.support.git import commit, write

SETUP = """
large() { mkdir -p "$1/lib"; (cd "$1/lib"; seq 70 | xargs touch; echo made >made; touch -d @1000 made .); }
large node_modules; large pkg/node_modules; large gen; large env; large ~/.cache; large src/__pycache__
echo '*' >env/.gitignore; echo small >src/version
"""


@pytest.fixture
def cache(bench, top):
    bench.base = commit(top, {"pkg/index.js": ""})
    bench.run(setup := bench.throwaway("setup"), SETUP)
    bench.checkouts.save_setup_cache(setup, cache := bench.layout.seeds / "1")
    return cache


def files_in(folder):
    return {os.path.relpath(entry.path, folder) for entry in walk(folder) if not entry.is_dir()}


def test_a_job_stores_only_what_it_changes_which_neither_the_cache_nor_another_job_sees(bench, cache):
    script = """
    test -z "$(git status --porcelain)"; test "$(stat -c %Y gen/lib gen/lib/made | uniq)" = 1000
    test "$(cat node_modules/lib/made pkg/node_modules/lib/made ~/.cache/lib/made | uniq -c | xargs)" = "3 made"
    echo spoilt | tee node_modules/lib/made ~/.cache/lib/made; chmod 0 gen/lib/1; rm -r pkg/node_modules
    """
    for name in ("first", "second"):
        assert bench.work(script, name=name, setup_cache=cache) == {}
        stored = files_in(bench.layout.job(name))
        assert {name for name in stored if "node_modules" in name} == {"checkout/node_modules/lib/made"}
        assert {name for name in stored if name.startswith(("home", "overlays"))} == {"home/.cache/lib/made"}


@pytest.mark.parametrize("may_overlay", [True, False])
def test_the_same_is_committed_with_an_overlay_as_with_copies(bench, cache, may_overlay):
    checkout = bench.worktree()._replace(setup_cache=cache, may_overlay=may_overlay)
    script = """
    git mv src lib; rm -r lib/version pkg node_modules gen/lib/1; mkdir node_modules; test ! -e node_modules/lib
    echo mine | tee gen/mine gen/lib/made env/ignored; mv gen/lib/2 taken
    """
    bench.run(checkout, script)
    changed = bench.changed(bench.checkouts.snapshot(checkout))
    assert changed == {"src/b.txt": "D", "lib/b.txt": "A", "pkg/index.js": "D", "gen/mine": "A", "taken": "A"}
    bench.checkouts.discard(checkout)
    assert not any(path.is_char_device() for path in checkout.path.rglob("*"))


@pytest.mark.parametrize("writable", [True, False])
def test_mounts_and_toolchains_inside_an_overlay_hide_nothing_beside_them(bench, cache, top, monkeypatch, writable):
    write(top, {"data/file": "granted", "node_modules/lib/users": ""})
    monkeypatch.setenv("PATH", f"{top}/node_modules/lib:{os.environ['PATH']}")
    prepare = bench.checkouts.prepare

    def with_grants(checkout):
        prepared = prepare(checkout)
        grants = (Mount(str(top / "data"), f"{top}/{place}/data") for place in ("pkg/new", "gen/lib"))
        return prepared._replace(mounts=(*prepared.mounts, *grants), hidden=(f"{top}/gen/lib/made",))

    monkeypatch.setattr(bench.checkouts, "prepare", with_grants)
    script = """
    test -e pkg/node_modules/lib/made; test -e gen/lib/1; test ! -s gen/lib/made; test -e node_modules/lib/made
    cat pkg/new/data/file gen/lib/data/file
    for folder in pkg pkg/new gen; do
        if python3 -Sc "import os; os.rename('$folder', '$folder-moved')" 2>/dev/null; then echo moved; fi
    done
    touch node_modules/lib/made 2>/dev/null || echo , read-only
    """
    checkout = bench.throwaway(setup_cache=cache, writable=writable)
    assert bench.run(checkout, script) == "grantedgranted" + ("" if writable else ", read-only")
    assert not (checkout.path / "pkg/new").exists()


def test_jobs_get_copies_once_one_trial_has_shown_that_overlays_do_not_work(
    make_bench, cache, top, tmp_path, monkeypatch
):
    trials, bwrap = tmp_path / "trials", shutil.which("bwrap")
    old = f"""#!/bin/bash
    [ "$1" = --version ] && exec {bwrap} --version
    cat <&"$2" >{tmp_path}/args; shift 2
    if grep -qzx -e --overlay-src {tmp_path}/args; then echo >>{trials}; echo Unknown option >&2; exit 1; fi
    exec {bwrap} --args 99 "$@" 99<{tmp_path}/args
    """
    write(tmp_path, {"old/bwrap": old})
    write(top, {"bin/bwrap": f"#!/bin/sh\necho planted >>{trials}"})
    for program in (tmp_path / "old/bwrap", top / "bin/bwrap"):
        program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{top}/bin:{tmp_path}/old:{os.environ['PATH']}")
    for name in ("first", "second"):
        bench = make_bench()
        checkout = bench.throwaway(name, setup_cache=cache)
        assert bench.run(checkout, "cat node_modules/lib/made ~/.cache/lib/made") == "made\nmade"
        assert (checkout.path / "node_modules/lib/made").exists()
    assert trials.read_text() == "\n"


def test_a_checkout_in_another_mount_gets_copies(bench, cache):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere:
        checkout = bench.throwaway(setup_cache=cache, path=Path(elsewhere, "checkout"))
        assert bench.run(checkout, "cat node_modules/lib/made") == "made"
        assert (checkout.path / "node_modules/lib/made").exists()


def test_a_flattened_home_holds_what_its_job_saw_though_crashes_had_that_done_again(bench, cache, monkeypatch):
    def die_half_way(self, source, target, status):
        Path(target).touch()
        raise KeyboardInterrupt

    scripts = {"kept": "rm .cache/lib/1; touch .cache/new", "replaced": "rm -r .cache/lib; mkdir .cache/lib"}
    for name, script in scripts.items():
        checkout = bench.throwaway(name, setup_cache=cache)
        seen = bench.run(checkout, f"cd; {script}; find . -type f -printf '%P:%s '")
        home, lower = checkout.scratch / "home", cache / "shared/home"
        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr(Copier, "_copy_file", die_half_way)
            flatten(home, lower)
        for _ in range(2):
            flatten(home, lower)
            assert {f"{path}:{(home / path).stat().st_size}" for path in files_in(home)} == set(seen.split())


@pytest.mark.parametrize(
    ("printed", "failed", "gives_up"),
    [
        ("fatal: renaming 'web' failed: Invalid cross-device link", False, True),
        ("ok\nEXDEV: cross-device link not permitted, rename 'a' -> 'b'", True, True),
        ("EXDEV: cross-device link not permitted, rename 'a' -> 'b'", False, False),
        ("WARN EXDEV: cross-device link not permitted, link 'a' -> 'b'", True, False),
        ("ln: failed to create hard link 'a' => 'b': Invalid cross-device link", True, False),
        ("ok 1 - handles EXDEV", True, False),
    ],
)
def test_only_a_refused_rename_gives_later_jobs_copies(tmp_path, printed, failed, gives_up):
    rights = Rights("/", "home", "tmp", home_lower=str(tmp_path / "home"))
    assert give_up_if_refused(rights, lambda: printed, failed=failed) == (tmp_path / UNFIT).exists() == gives_up
