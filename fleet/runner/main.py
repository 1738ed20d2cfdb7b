"""One job, from its claim to its end record. It needs no supervisor, no terminal and no tmux server."""

import json
import os
import signal
import time
from collections.abc import Mapping
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.base.files import remove, write_atomic
from fleet.base.text import dollars, one_line
from fleet.runner import log as logs
from fleet.runner.aftermath import make_safe
from fleet.runner.job import End, Job, JobFolder
from fleet.runner.meter import STOP_SIGNALS, Meter
from fleet.runner.outfit import outfit
from fleet.sandbox import backend
from fleet.sandbox.rights import Mount, Program, Rights


def main(ticket: Path) -> None:
    """The ticket names the job and carries the launcher's environment, so it is read once and deleted."""
    signal.signal(signal.SIGHUP, lambda *_: None)  # a handler, since children would inherit SIG_IGN
    for number in STOP_SIGNALS:  # until the meter takes over: come back when there is something to stop
        signal.signal(number, lambda *_: signal.setitimer(signal.ITIMER_REAL, 0.02))
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGTERM))
    os.set_blocking(1, False)

    details = json.loads(ticket.read_bytes())
    ticket.unlink()
    folder = JobFolder(Path(details["folder"]))
    if (lock := folder.claim()) is None:
        return
    reserve = folder.path / "reserve"  # room for the end record on a disk that fills
    try:
        reserve.write_bytes(bytes(16384))
        end = _run(folder, details["environ"])
    except (FleetError, OSError) as error:
        end = folder.live()._replace(cause="failed", reason=one_line(f"fleet could not run it: {error}", 1000))
    reserve.unlink(missing_ok=True)
    folder.write_end(end._replace(finished_at=time.time()))
    os.close(lock)


def _run(folder: JobFolder, launcher: Mapping[str, str]) -> End:
    job, log = _with_earlier_home(folder.job(), folder), logs.Log(folder.log)
    launch, reader, passed = given = outfit(job, folder, launcher)
    secrets = given.secrets()
    meter = Meter(job, folder, reader, log, secrets)
    if job.session_link:
        _link(folder.session, Path(job.session_link))
    rights = job.rights._replace(
        mounts=(*(Mount(path, path) for path in launch.read), *job.rights.mounts),
        network=job.rights.network._replace(endpoints=launch.endpoints),
    )
    env = {**passed, **job.env, **launch.env}
    log.add("note", secrets.redact_text(_title(job)))

    try:
        end = _watch(job, folder, meter, Program(launch.argv, env, 0, 1, 2), rights, launcher)
        write_atomic(folder.message, secrets.redact_text(reader.message), sync=end.cost != 0)
    finally:
        found = make_safe(job, folder, given)
    for name in found.removed:
        log.add("note", f"removed {name} from its output: only regular files are kept")
    if end.cause in ("failed", "timeout", "stalled") and backend(job.sandbox).confines:
        from fleet.sandbox.hints import hint

        if advice := hint(logs.printed(folder.log, 8000), rights, meter.refused, launcher, env):
            end = end._replace(reason=f"{end.reason} ({one_line(secrets.redact_text(advice), 500)})")
    cost = "cost unknown" if end.cost is None else dollars(end.cost)
    log.add("note", f"finished, {cost}" if end.cause == "ok" else f"{end.reason}; {cost}")
    return end._replace(leaks=found.leaks)


def _watch(
    job: Job, folder: JobFolder, meter: Meter, program: Program, rights: Rights, launcher: Mapping[str, str]
) -> End:
    (stdout, stdout_end), (stderr, stderr_end) = os.pipe(), os.pipe()
    with folder.prompt.open("rb") as prompt:
        program = program._replace(stdin=prompt.fileno(), stdout=stdout_end, stderr=stderr_end)
        process = backend(job.sandbox).start(program, rights, launcher, meter.connected)
    os.close(stdout_end)
    os.close(stderr_end)
    try:
        return meter.watch(process, stdout, stderr)
    except BaseException:
        process.kill()
        raise


def _with_earlier_home(job: Job, folder: JobFolder) -> Job:
    """A conversation can be continued only if the home that holds it is still there."""
    if not (job.earlier_home and os.path.isdir(job.earlier_home)):
        return job.resuming(None)
    remove(folder.home)
    os.rename(job.earlier_home, folder.home)
    return job


def _title(job: Job) -> str:
    request = job.request
    if request.provider == "command":
        return "running " + one_line(" ".join(request.command).removeprefix("sh -c "))
    verb = "continuing" if request.resume else "starting"
    return f"{verb} {request.provider} ({request.model or 'its default model'}), cap {dollars(request.cap)}"


def _link(session: Path, link: Path) -> None:
    link.unlink(missing_ok=True)
    try:
        os.link(session, link)
    except OSError:  # a file system without hard links
        link.symlink_to(session)
