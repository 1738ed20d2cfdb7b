"""One job, from its claim to its end record. It needs no supervisor, no terminal and no tmux server."""

import contextlib
import json
import os
import signal
import time
from collections.abc import Mapping
from pathlib import Path

from fleet.agents import provider
from fleet.agents.provider import Launch, Reader, Site
from fleet.base.errors import FleetError
from fleet.base.files import remove, write_atomic
from fleet.base.text import dollars, one_line
from fleet.runner import log as logs
from fleet.runner.job import End, Job, JobFolder
from fleet.runner.meter import STOP_SIGNALS, Meter
from fleet.runner.secrets import Secrets
from fleet.runner.sweep import leaks, redact_file, sweep
from fleet.sandbox import backend
from fleet.sandbox.rights import Mount, Program

_CLOCK_SLACK = 0.05  # file times lag the clock by up to a kernel tick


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
    job, log, started = folder.job(), logs.Log(folder.log), time.time() - _CLOCK_SLACK
    launch, reader = _prepare(job, folder, launcher)
    passed = {name: launcher[name] for name in job.pass_env if name in launcher}
    secrets = Secrets([*launch.secrets, *passed.values()])
    meter = Meter(job, folder, reader, log, secrets)
    if job.session_link:
        _link(folder.session, Path(job.session_link))
    rights = job.rights._replace(
        mounts=(*(Mount(path, path) for path in launch.read), *job.rights.mounts),
        network=job.rights.network._replace(endpoints=launch.endpoints),
    )
    log.add("note", secrets.redact_text(_title(job)))

    (stdout, stdout_end), (stderr, stderr_end) = os.pipe(), os.pipe()
    with folder.prompt.open("rb") as prompt:
        program = Program(launch.argv, {**passed, **job.env, **launch.env}, prompt.fileno(), stdout_end, stderr_end)
        process = backend(job.sandbox).start(program, rights, launcher, meter.connected)
    os.close(stdout_end)
    os.close(stderr_end)
    try:
        end = meter.watch(process, stdout, stderr)
    except BaseException:
        process.kill()
        raise
    finally:
        for path in launch.login_files:
            with contextlib.suppress(OSError):
                remove(path)

    write_atomic(folder.message, secrets.redact_text(reader.message), sync=end.cost != 0)
    for swept in job.sweep:
        for name in sweep(Path(swept), secrets):
            log.add("note", f"removed {name} from its output: only regular files are kept")
    if job.watch:
        private = Secrets([*launch.secrets, *(v for name, v in passed.items() if name not in job.committed_env)])
        end = end._replace(leaks=_find_leaks(Path(job.watch), started, private, redact=job.redact_watched))
    if end.cause in ("failed", "timeout", "stalled") and backend(job.sandbox).isolates:
        from fleet.sandbox.hints import hint

        if advice := hint(logs.printed(folder.log, 8000), rights, meter.refused, launcher):
            end = end._replace(reason=f"{end.reason} ({one_line(secrets.redact_text(advice), 500)})")
    cost = "cost unknown" if end.cost is None else dollars(end.cost)
    log.add("note", f"finished, {cost}" if end.cause == "ok" else f"{end.reason}; {cost}")
    return end


def _prepare(job: Job, folder: JobFolder, launcher: Mapping[str, str]) -> tuple[Launch, Reader]:
    request = job.request
    if job.earlier_home and os.path.isdir(job.earlier_home):
        remove(folder.home)
        os.rename(job.earlier_home, folder.home)
    else:
        request = request._replace(resume=None)
    folder.home.mkdir(exist_ok=True)
    folder.tmp.mkdir(exist_ok=True)

    isolated = backend(job.sandbox).isolates
    seen = {mount.target if isolated else mount.source: mount.writable for mount in job.rights.mounts}
    site = Site(
        environ={**launcher, **job.env},
        home=folder.home,
        home_inside=Path(launcher.get("HOME") or Path.home()) if isolated else folder.home,
        cwd=job.rights.cwd,
        readable=tuple(path for path in seen if path != job.rights.cwd),
        writable=tuple(path for path, writable in seen.items() if writable),
        sandboxed=isolated,
    )
    return provider(request.provider).start(request, site)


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


def _find_leaks(folder: Path, since: float, secrets: Secrets, *, redact: bool) -> tuple[str, ...]:
    found = sorted(leaks(folder, since, secrets))
    for path in found if redact else ():
        redact_file(path, secrets)
    return tuple(str(path.relative_to(folder)) for path in found)
