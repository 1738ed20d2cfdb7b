"""`setup`, `setup_inputs` and `copy`: what lets a fresh worktree run the project's tests."""

from pathlib import Path

import pytest

from tests.support.fleets import scripted
from tests.support.git import commit, files_of, make_repository, write
from tests.support.model_server import ModelServer

RESULT = "fleet/crew/result"
FILES = {".gitignore": ".env*\n.venv\ndeps/\n", "src/shop.py": "PRICE = 1\n", "requirements.txt": "one\n"}

# What an editable install leaves: a .pth file and a script, which both name the checkout by its absolute path.
EDITABLE = """set -e
python3 -m venv --without-pip .venv
echo "$PWD/src" > "$(echo .venv/lib/*/site-packages)/shop.pth"
printf '#!/bin/sh\\nexec "%s" -B -c "import shop; print(shop.PRICE)"\\n' "$PWD/.venv/bin/python" > .venv/price
chmod +x .venv/price
ln -s "$PWD/.venv/price" ~/price
"""


@pytest.fixture
def top(tmp_path):
    return make_repository(tmp_path / "my repo", FILES)


def plan(fleet, top, *workers, **config):
    return fleet.plan(*workers, repo=str(top), type="worktree", config=config, signals=True)


def test_set_up_is_paid_once_and_each_job_gets_a_copy_that_is_never_committed(fleet, top):
    write(top, {".env": "secret\n", ".env.other": "unwanted\n"})
    ready = 'test "$(cat .env deps/lib made ~/cache | xargs)" = "secret secret lib lib" && test ! -e .env.other'
    work = f'{ready} && echo spoilt | tee .env deps/lib made ~/cache && touch "$FLEET_ITEM" && git add -Af'
    setup = f"{fleet.signal('setup')}; mkdir deps; cp .env deps/lib; echo lib | tee made ~/cache >> src/shop.py"
    worker = scripted("w", work, for_each=["a", "b"], target_files=["{item}"], check=ready)
    plan(fleet, top, worker, setup=setup, copy=[".env"], gate=ready, max_concurrent=1).run()
    assert files_of(top, RESULT) == files_of(top, "main") | {"a": "", "b": ""}
    assert (top / ".env").read_text() == "secret\n"
    fleet.run()
    assert len(fleet.signalled("setup")) == 1


def test_a_failed_set_up_stops_the_run_before_any_worker_starts(fleet, top):
    commit(top, {".worktreeinclude": ".env\n"})
    write(top, {".env": "secret\n"})
    worker = scripted("w", f"{fleet.signal('ran')}; wc -l < .env > a", target_files=["a"])
    text = plan(fleet, top, worker, setup="echo no such package >&2; exit 7").run(code=1).text
    assert "setup failed" in text and "no such package" in text and not fleet.signalled("ran")
    assert "no such package" in fleet("view", "setup").stdout

    plan(fleet, top, worker, setup="true").run()
    assert files_of(top, RESULT) == files_of(top, "main") | {"a": "1"}


def test_changed_inputs_are_set_up_again_with_only_the_allowed_hosts(fleet, top):
    with ModelServer() as mirror:
        mirror.pages["/two"] = "from the mirror"
        fetch = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"
        setup = f"""set -e; {fleet.signal("setup")}; mkdir -p deps; cp requirements.txt deps/installed
            if grep -q two requirements.txt; then no_proxy= python3 -c '{fetch}' {mirror.url}/two > deps/two; fi"""
        workers = (
            scripted("adds", "echo two > requirements.txt", target_files=["requirements.txt"]),
            scripted("uses", "cat deps/two > uses", target_files=["uses"], depends_on=["adds"]),
            scripted("other", "cat deps/* > other", target_files=["other"]),
        )
        plan(fleet, top, *workers, setup=setup).run(code=1)
        uses = fleet.workers()["uses"]
        assert uses["attempts"] == 0 and "setup_inputs" in uses["reason"] and "allow_hosts" in uses["reason"]

        plan(fleet, top, *workers, setup=setup, allow_hosts=["127.0.0.1"], gate="test -s deps/two").run()
    result = files_of(top, RESULT)
    assert (result["uses"], result["other"]) == ("from the mirror", "one")
    assert len(fleet.signalled("setup")) == 3  # the base, the refused one, and one for both `uses` and the gate


@pytest.mark.parametrize("flags", [(), ("--no-sandbox",)])
def test_an_editable_install_runs_the_workers_code_and_not_the_users(fleet, top, flags):
    write(top, {"src/shop.py": "PRICE = 'the user is still typing'\n"})
    costs_two = 'test "$(~/price)" = 2'
    work = "set -e; .venv/price; echo 'PRICE = 2' > src/shop.py; .venv/price; git commit -qam 'Raise the price'"
    worker = scripted("w", work, target_files=["src/"], check=costs_two)
    plan(fleet, top, worker, setup=EDITABLE, gate=costs_two).run(*flags)
    assert fleet.result("w").split() == ["1", "2"]
    assert files_of(top, RESULT) == files_of(top, "main") | {"src/shop.py": "PRICE = 2"}
    assert not (top / ".venv").exists()


def test_a_set_up_that_fails_once_by_chance_leaves_no_branch_out(fleet, top):
    once = fleet.signals / "failed"
    setup = f"! grep -q two requirements.txt || test -e {once} || {{ touch {once}; exit 1; }}"
    adds = scripted("adds", "echo two > requirements.txt", target_files=["requirements.txt"])
    plan(fleet, top, adds, setup=setup, gate="true").run()
    assert once.exists() and files_of(top, RESULT)["requirements.txt"] == "two"


def test_set_ups_own_access_reaches_no_other_job_and_no_commit_of_an_agents_unless_trusted(fleet, top):
    fleet.env["TOKEN"] = "a-long-and-secret-token"
    settings = Path(fleet.env["HOME"], ".m2", "settings.xml")
    write(settings.parent, {settings.name: "private"})
    with ModelServer() as mirror:
        mirror.pages["/"] = "from the mirror"
        code = "import sys, urllib.request as r; r.urlopen(sys.argv[1])"
        fetch = f"no_proxy= python3 -c '{code}' {mirror.url}/"
        has_all = f'{fetch} && test "$TOKEN" && grep -q private ~/.m2/settings.xml'
        saves = 'mkdir -p deps/clone/.git; echo "token=$TOKEN" | tee ~/.npmrc deps/clone/.git/config >/dev/null'
        setup = {"command": f"{has_all} && {{ {saves}; }}", "allow_hosts": ["127.0.0.1"], "pass_env": ["TOKEN"]}
        setup["read"] = [str(settings)]
        has_none = f'! {fetch} 2>/dev/null && test -z "$TOKEN" && test ! -e ~/.m2/settings.xml'
        work = f"{has_none} && cat ~/.npmrc deps/clone/.git/config && echo two > requirements.txt"
        worker = scripted("w", work, target_files=["requirements.txt"])

        text = plan(fleet, top, worker, setup=setup, gate=has_none).run(code=1).text
        assert "lacked setup's read and pass_env; `trust_changes` gives that" in text
        assert fleet.result("w").split() == ["token=[redacted]"] * 2
        plan(fleet, top, worker, setup=setup | {"trust_changes": True}, gate=has_none).run()
    assert files_of(top, RESULT)["requirements.txt"] == "two"
