"""The meter follows one running job: it logs its output, records its cost and stops it at its limits."""

import contextlib
import json
import os
import selectors
import signal
import threading
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from fleet.agents.provider import Event, Reader
from fleet.base import disk
from fleet.base.files import write_atomic
from fleet.base.text import duration, one_line
from fleet.runner.job import FULL, LOST, End, Job, JobFolder
from fleet.runner.log import CappedFile, Log
from fleet.runner.secrets import LONGEST, LONGEST_TEXT, DeltaRedactor, LineBuffer, Secrets
from fleet.sandbox.limits import in_step
from fleet.sandbox.rights import Connection, Process

if TYPE_CHECKING:
    from fleet.runner.gateway import Gateway

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT)
SESSION_LIMIT = 64 * 2**20
GRACE_SECONDS = 3.0  # to exit after its result, and again after SIGINT
_TICK, _QUIET_TICK = 0.5, 5.0  # seconds between looks at a job that says nothing
_STDERR_TAIL = 8000


class StopSignals:
    """Notes the signals that ask a runner to stop, from its first moment, for the meter to act on."""

    def __init__(self) -> None:
        self.stop = False
        self.at_once = False  # without time for the agent to say what it has spent
        self.woken, self._wake = os.pipe()  # readable after a signal, or a call of `wake`
        os.set_blocking(self._wake, False)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGHUP, lambda *_: None)  # a handler, since children would inherit SIG_IGN
        for number in STOP_SIGNALS:
            signal.signal(number, self._note)

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._wake, b"\0")

    def _note(self, number: int, _: object) -> None:
        self.stop = True
        self.at_once |= number == signal.SIGQUIT
        self.wake()  # once more, now that there is something to see


class Meter:
    def __init__(
        self, job: Job, folder: JobFolder, reader: Reader, log: Log, secrets: Secrets, gateway: "Gateway | None"
    ) -> None:
        self._job, self._folder, self._reader, self._log, self._secrets = job, folder, reader, log, secrets
        self._gateway = gateway
        self._plain = job.request.provider == "command"
        self._session = CappedFile(folder.session, SESSION_LIMIT, json.dumps({"type": "truncated"}))
        self._deltas = DeltaRedactor(secrets)
        self.connections: set[Connection] = set()
        self._started = self._last_output = self._last_saved = self._last_polled = time.monotonic()
        self._tick = min(reader.poll_seconds or _TICK, _TICK)
        self._saved = self._live_record()
        self._finished_at: float | None = None  # when it gave its result, or was left with no request to wait for
        self._interrupted_at: float | None = None
        self._stopped: End | None = None  # fleet's reason for stopping it, which overrides the CLI's account
        self._exit_code: int | None = None
        self._passed_limit: str | None = None  # the sandbox's reason, which overrides even a success
        self._turns_seen = 0
        self._last_msg = ""
        self._stderr = ""
        self._disk_filled = False
        (stdout, stdout_end), (stderr, stderr_end) = os.pipe(), os.pipe()
        self._streams = {
            stdout: (LineBuffer(secrets, LONGEST_TEXT if self._plain else LONGEST), self._on_stdout),
            stderr: (LineBuffer(secrets, LONGEST_TEXT), self._on_stderr),
        }
        self.outlets = stdout_end, stderr_end  # the job's stdout and stderr

    def connected(self, connection: Connection) -> None:
        """Log a network connection of the job's, the first time that it is made."""
        if connection not in self.connections and len(self.connections) < 10_000:
            self.connections.add(connection)
            text = self._secrets.redact_text(connection.refusal or f"{connection.host}:{connection.port}")
            self._log.add("refused" if connection.refusal else "reached", text)

    def watch(self, process: Process, signals: StopSignals) -> End:
        """Follow the job until it, and all that it started, is gone."""
        for descriptor in self.outlets:
            os.close(descriptor)
        self._started = self._last_output = time.monotonic()  # the wait for its companions was not its own
        if self._saved.metered:
            self._write_live(self._saved)
        threading.Thread(target=self._reap, args=(process, signals), daemon=True).start()

        with selectors.DefaultSelector() as selector:
            for descriptor in (*self._streams, signals.woken):
                selector.register(descriptor, selectors.EVENT_READ)
            while True:
                exited = self._exit_code is not None
                ready = selector.select(0 if exited else self._wait_seconds())
                for key, _ in ready:
                    data = os.read(key.fd, 65536)
                    if key.fd in self._streams:
                        lines, take = self._streams[key.fd]
                        self._last_output = time.monotonic()
                        take(lines.feed(data))
                    if not data:
                        selector.unregister(key.fd)
                drained = exited and not ready
                if drained or time.monotonic() - self._last_polled >= self._tick:
                    self._last_polled = time.monotonic()
                    self._record(self._reader.poll())
                    self._disk_filled |= disk.is_full(self._folder.path)
                if drained:
                    self._save_live()
                    if self._gateway:
                        self._gateway.close()
                    return self._conclude(self._exit_code if self._interrupted_at is None else None)
                self._save_live()
                if not exited:
                    self._enforce_limits(process, signals)

    def never_started(self, why: End, output: str) -> End:
        """Record the outcome of a job whose program did not start. A conversation that it was to continue is intact."""
        if why.cause == "failed" and disk.is_full(self._folder.path, output):
            why = End("full", FULL)
        resume = self._job.request.resume
        self._folder.write_outcome(end := why._replace(session=resume.session if resume else None))
        return end

    def _reap(self, process: Process, signals: StopSignals) -> None:
        exit_code = process.wait()
        self._passed_limit, self._exit_code = process.stopped, exit_code
        signals.wake()

    def _wait_seconds(self) -> float:
        """Return how long the loop may sleep if the job prints nothing."""
        ending = self._finished_at is not None or self._interrupted_at is not None
        if ending or self._reader.poll_seconds or self._last_msg != self._saved.last_msg:
            return self._tick
        limits = ((self._started, self._job.timeout), (self._last_output, self._job.idle_timeout))
        return min([in_step(_QUIET_TICK), *(since + limit - time.monotonic() for since, limit in limits if limit)])

    def _on_stdout(self, lines: list[str]) -> None:
        for line in lines:
            if not self._session.full:
                event = json.dumps({"type": "stdout", "text": line}) if self._plain else self._deltas.redact(line)
                self._session.write(event.rstrip("\n"))
                self._disk_filled |= self._session.starved
            self._record(self._reader.feed(line))

    def _on_stderr(self, lines: list[str]) -> None:
        self._stderr = (self._stderr + "".join(lines))[-_STDERR_TAIL:]
        for line in lines:
            self._log.add("stderr", line.rstrip("\n"))

    def _record(self, events: Iterable[Event]) -> None:
        for kind, text in events:
            clean = self._secrets.redact_text(text)
            self._log.add(kind, clean)
            if kind in ("say", "tool") and clean.strip():
                self._last_msg = clean

    def _stop(self, why: End) -> None:
        """Note fleet's reason to stop the job, unless it has one already or the job has finished."""
        if not (self._stopped or self._reader.finished or self._exit_code is not None):
            self._stopped = why

    def _enforce_limits(self, process: Process, signals: StopSignals) -> None:
        """Stop a job that has passed a limit or been told to stop: first with SIGINT, and after a grace by force."""
        now, job, reader = time.monotonic(), self._job, self._reader
        if signals.stop or not self._folder.claimed:  # with its folder deleted, nobody can stop it or count its cost
            self._stop(End("killed", "it was killed"))
        if signals.at_once:
            self._interrupted_at = now - GRACE_SECONDS - 1
        if self._disk_filled:
            self._stop(End("full", FULL))
        # Only when it asks for another turn: a final answer that crosses the cap is paid for, and complete.
        wants_more, self._turns_seen = reader.turns > self._turns_seen, reader.turns
        if wants_more and job.request.cap and (self._live_record().cost or 0) >= job.request.cap:
            self._stop(End("budget", job.request.at_cap))
        if job.request.max_turns and reader.turns >= job.request.max_turns:
            self._stop(End("turns", job.request.at_max_turns))
        if job.timeout and now - self._started >= job.timeout:
            self._stop(End("timeout", f"it timed out after {duration(job.timeout)}"))
        if job.idle_timeout and now - self._last_output >= job.idle_timeout:
            self._stop(End("stalled", f"it stalled: no output for {duration(job.idle_timeout)}"))

        if reader.finished and self._finished_at is None:
            self._finished_at = now
            if not reader.poll_seconds:  # else its cost is in a file, which is complete only once it has exited
                self._conclude(None)
        if self._finished_at is None and self._gateway and self._gateway.bill.has_stopped_the_job:
            self._finished_at = now
        lingers = self._finished_at is not None and now - self._finished_at >= GRACE_SECONDS
        if self._interrupted_at is None and (self._stopped or reader.hopeless or lingers):
            self._interrupted_at = now
            process.interrupt()
        elif self._interrupted_at is not None and now - self._interrupted_at >= GRACE_SECONDS:
            process.kill()

    def _live_record(self) -> End:
        """Return the job's figures so far, as the end record that stands if this runner dies."""
        reader = self._reader
        if self._gateway:
            return End("lost", LOST, session=reader.session, **self._gateway.bill.spent()._asdict())
        return End(
            "lost",
            LOST,
            cost=reader.cost,
            input_tokens=reader.input_tokens,
            output_tokens=reader.output_tokens,
            turns=reader.turns,
            session=reader.session,
            metered=None if self._plain else "cli",
        )

    def _save_live(self) -> None:
        """Write the live record: at once when a figure changes, so that a kill loses no cost; later for a message."""
        live = self._live_record()
        moved = live != self._saved._replace(last_msg="")
        if moved or (time.monotonic() - self._last_saved >= 0.5 and self._last_msg != self._saved.last_msg):
            self._saved, self._last_saved = live._replace(last_msg=self._last_msg), time.monotonic()
            self._write_live(live)

    def _write_live(self, live: End) -> None:
        try:
            self._folder.write_live(live._replace(last_msg=one_line(self._last_msg), finished_at=time.time()))
        except OSError as error:
            if not disk.lacks_room(error):
                raise
            self._disk_filled = True

    def _conclude(self, exit_code: int | None) -> End:
        """Write the job's final message and outcome, so that they survive the death of this runner."""
        own = self._reader.conclude(exit_code, self._stderr)
        cause, reason, retry_at = self._gateway.correct(own) if self._gateway else own
        if self._passed_limit:
            cause, reason, retry_at = "failed", self._passed_limit, None
        why = self._stopped or End(cause, reason, retry_at=retry_at)
        said = self._stderr if why.cause == "failed" and not self._passed_limit else ""
        if why.cause in ("ok", "failed") and (self._disk_filled or disk.is_full(self._folder.path, said)):
            why = End("full", FULL)  # even after a success: an agent reports one though it could not write
        message = self._secrets.redact_text(self._reader.message)
        try:
            write_atomic(self._folder.message, message, sync=self._exit_code is not None and self._saved.cost != 0)
        except OSError as error:
            if not disk.lacks_room(error):
                raise
            why = End("full", FULL) if why.cause == "ok" else why
        end = self._live_record()._replace(
            cause=why.cause,
            reason=one_line(self._secrets.redact_text(why.reason), 1000),
            retry_at=why.retry_at,
            last_msg=one_line(message or self._last_msg),
            notices=self._gateway.bill.notices() if self._gateway else (),
        )
        self._folder.write_outcome(end)
        return end
