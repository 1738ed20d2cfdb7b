import os

from fleet.hosts.ray.node_cache import NodeCache
from tests.support.git import write


def visit(fleet, *used):
    """A job comes and uses these archives."""
    cache = NodeCache(fleet)
    write(cache.path, {f"parcels/{name}/file": "" for name in used})
    for name in used:
        os.utime(cache.archive(name), (0, 0))  # as an archive may have it
    cache.unlock(used)
    return cache


def test_a_node_keeps_what_a_job_has_used_within_a_week_or_may_be_using(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    active, gone, busy = visit("active", "new", "old"), visit("gone", "seed"), visit("busy", "seed")
    for ended in (active, gone):
        (ended.scratch / "held").unlink()
    for path in (active.archive("old"), gone.path, busy.path, busy.archive("seed")):
        os.utime(path, (0, 0))
    NodeCache("next").unlock(())
    assert os.listdir(active.path / "parcels") == ["new"] and not active.scratch.exists()
    assert not gone.path.exists() and busy.archive("seed").exists() and busy.scratch.exists()
