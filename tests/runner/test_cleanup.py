import os

import pytest

from fleet.runner.cleanup import leaks, sweep
from fleet.runner.secrets import Secrets
from tests.support.git import write

SECRET = "a-secret-value"
SECRETS = Secrets([SECRET])


def test_only_folders_and_regular_files_stay_and_no_link_is_followed(tmp_path):
    write(tmp_path, {"out/deep/kept": "fine", "outside/file": SECRET})
    out = tmp_path / "out"
    (out / "link").symlink_to(tmp_path / "outside")
    os.mkfifo(out / "deep/fifo")
    (out / "deep/kept").chmod(0)
    (out / "deep").chmod(0)
    assert sweep(out, SECRETS) == ["deep/fifo", "link"]
    assert [path.stat().st_mode & 0o777 for path in sorted(out.rglob("*"))] == [0o700, 0o400]
    assert (tmp_path / "outside/file").read_text() == SECRET


@pytest.mark.parametrize("before", [0, 2**20 - len(SECRET), 2**20 - 5, 2**20])
def test_a_secret_is_redacted_wherever_it_lies(tmp_path, before):
    write(tmp_path, {"run": b"\xff" * before + SECRET.encode() + b" end"})
    (tmp_path / "run").chmod(0o755)
    sweep(tmp_path, SECRETS)
    assert (tmp_path / "run").read_bytes() == b"\xff" * before + b"[redacted] end"
    assert os.listdir(tmp_path) == ["run"] and os.access(tmp_path / "run", os.X_OK)


def test_a_secret_in_a_name_is_redacted(tmp_path):
    write(tmp_path, {f"{SECRET}/{SECRET}.txt": "kept", "plain": "kept"})
    os.mkfifo(tmp_path / f"fifo-{SECRET}")
    (removed,) = sweep(tmp_path, SECRETS)
    assert SECRET not in removed + str(list(tmp_path.rglob("*")))
    assert [path.read_text() for path in (*tmp_path.glob("*/*.txt"), tmp_path / "plain")] == ["kept", "kept"]


def test_leaks_are_the_changed_files_that_hold_a_secret(tmp_path):
    write(tmp_path, {"src/leak": SECRET, "clean": "", ".git/config": SECRET})
    (tmp_path / "link").symlink_to("src/leak")
    changed = (tmp_path / "src/leak").stat().st_ctime
    assert list(leaks(tmp_path, changed, SECRETS)) == [tmp_path / "src/leak"]
    assert list(leaks(tmp_path, changed + 1, SECRETS)) == []
