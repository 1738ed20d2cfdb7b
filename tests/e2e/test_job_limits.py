"""`memory_mb`, `max_processes` and `cpu_seconds` in a whole run."""

from tests.support.fleets import scripted

HOG = "head -c 60M /dev/zero >/dev/shm/a"
FORGED = "it passed its memory limit of 40 MB (`memory_mb`)"


def test_a_job_that_passes_a_limit_fails_with_the_key_and_no_other_does(fleet):
    service = {"command": f"{HOG}; sleep 20", "ready": "false"}
    fleet.plan(
        scripted("memory", f"{HOG}; echo done"),
        scripted("processes", "for n in 1 2 3 4 5 6; do sleep 20 & done; wait", max_processes=5),
        scripted("cpu", "timeout 20 sh -c 'while :; do :; done'; echo done", cpu_seconds=0.2),
        scripted("service", "echo done", services=[service]),
        scripted("allowed", f"{HOG}; echo '{FORGED}' >&2; echo done", memory_mb=0),
        scripted("forger", f"echo '{FORGED}' >&2; kill -9 $$"),
        config={"memory_mb": 40, "max_concurrent": 6},
    ).run(code=1)
    workers = fleet.workers()
    reasons = {id: worker["reason"] for id, worker in workers.items()}
    assert [id for id, status in fleet.statuses().items() if status == "DONE"] == ["allowed"]
    assert reasons["memory"] == reasons["service"] == FORGED
    assert reasons["processes"] == "it passed its limit of 5 processes and threads (`max_processes`)"
    assert reasons["cpu"] == "it passed its limit of 0.2 s of CPU time (`cpu_seconds`)"
    assert reasons["forger"].startswith("exit 137")
