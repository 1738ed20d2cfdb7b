"""One job's services, from outside its sandbox: the order of their start, its deadline, their logs and their ports."""

import contextlib
import fcntl
import json
import os
import queue
import selectors
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from fleet.base.digest import digest
from fleet.base.text import duration, one_line, plain
from fleet.runner.companions import Companion, NotUp
from fleet.runner.secrets import LONGEST_TEXT, LineBuffer, Secrets
from fleet.runner.services import START_SECONDS, SUBJECT, Service
from fleet.sandbox.rights import Mount, Process, Program, Rights, Sandbox, Start
from fleet.sandbox.spawn import EXEC, Descriptors, shell_prefix

# Mounted at a path of its own, since a worktree may stand where the package is.
_KEEPER = Mount(os.path.join(os.path.dirname(os.path.realpath(__file__)), "service_keeper.py"), "/.service_keeper.py")
# One empty file for all of the user's jobs. Each port has a byte to lock, and `ready` commands have those above.
_LOCKS, _PORTS = f"/tmp/fleet-{os.getuid()}-services.lock", 2**16
_LINES_LOGGED = 100  # of each service, so that none can fill the job's log
_TAIL, _TAIL_IN_A_REASON = 8000, 500
_CHUNK = 2**20
_TICK = 0.05  # seconds between looks at whether the job has been stopped


class ServiceGroup(Companion):
    """A job's services. They get `env`, and over it only those of the program's variables that are `shared`."""

    def __init__(
        self,
        services: Sequence[Service],
        sandbox: Sandbox,
        env: Mapping[str, str],
        launcher: Mapping[str, str],
        secrets: Secrets,
        log: Callable[[str, str], None],
        timeout: float | None = None,
        shared: Sequence[str] = (),
    ) -> None:
        self._services, self._sandbox, self._env, self._launcher = services, sandbox, env, launcher
        self._secrets, self._log, self._shared = secrets, log, shared
        self._patience = min(START_SECONDS, timeout or START_SECONDS)
        self._outputs = [_ServiceOutput(secrets, log) for _ in services]
        self._reports: queue.SimpleQueue[tuple[int, str] | None] = queue.SimpleQueue()  # None: the sandbox has ended
        self._stopped: dict[int, str] = {}  # how, by the service's index
        self._held = contextlib.ExitStack()
        self._locks: int | None = None  # the lock file, where jobs share this machine's ports
        self._is_stopped: Callable[[], bool] = lambda: False

    def around(self, start: Start, is_stopped: Callable[[], bool]) -> Start:
        self._is_stopped = is_stopped
        return lambda program, rights: self._start(start, program, rights)

    def close(self) -> list[str]:
        self._held.close()
        troubles = []
        for index, how in self._stopped.items():
            troubles.append(self._describe(index, f"had stopped: {how}"))
            self._log("error", f"{self._name(index)} had stopped: {how}\n{self._outputs[index].tail()}".strip())
        return troubles

    def _start(self, start: Start, program: Program, rights: Rights) -> Process:
        self._env = {**self._env, **{name: program.env[name] for name in self._shared if name in program.env}}
        if self._sandbox.shares_loopback:
            self._locks = os.open(_LOCKS, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            self._held.callback(os.close, self._locks)
        for index, port in sorted(enumerate(each.port or 0 for each in self._services), key=lambda each: each[1]):
            if port in rights.network.ports:
                why = f"`allow_ports` leads port {port} to this machine's own server. Take it out of one of the two"
                raise NotUp(self._describe(index, f"cannot start: {why}"))
            if port:
                self._held.enter_context(self._turn(port, f"port {port}"))
        with Descriptors() as theirs:
            channel, inside = socket.socketpair()
            self._held.enter_context(channel)
            theirs.add(inside.detach())
            readers = []
            for _ in self._services:
                reader, writer = os.pipe()
                self._held.callback(os.close, reader)
                readers.append(reader)
                theirs.add(writer)
            self._held.enter_context(self._listening(channel, readers))
            keeper = _KEEPER.target if self._sandbox.remaps else _KEEPER.source
            wrapper = [self._sandbox.python, "-I", "-S", keeper, str(theirs.numbers[0]), *shell_prefix(EXEC)]
            process = start(
                program._replace(env=self._env, wrapper=wrapper, descriptors=theirs.numbers),
                rights._replace(mounts=(*rights.mounts, _KEEPER)) if self._sandbox.remaps else rights,
            )
        try:
            with contextlib.suppress(ConnectionError):  # the sandbox has ended, and has said why on the job's stderr
                for index, output in enumerate(theirs.numbers[1:]):
                    self._bring_up(channel, index, output, rights)
                _send(channel, {"env": self._withheld(program.env)})
        except BaseException as error:
            process.kill()
            process.wait()
            self._held.close()  # so that all of its output has been read
            self._stopped.clear()
            if isinstance(error, _Failed):
                index, why = error.args
                raise NotUp(self._describe(index, why), self._outputs[index].tail()) from None
            raise
        return process

    def _withheld(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the program's variables that the keeper lacks. The sandbox may have added to the others' values."""
        locale = {name: value for name, value in {**self._launcher, **env}.items() if name == "LC_CTYPE"}
        return locale | {name: value for name, value in env.items() if self._env.get(name) != value}

    def _bring_up(self, channel: socket.socket, index: int, output: int, rights: Rights) -> None:
        """Start one service and wait until it is up. Raises _Failed, for it or for an earlier one."""
        service, is_shared = self._services[index], self._sandbox.shares_loopback
        order = {"index": index, "output": output, "isolated": not is_shared, **service._asdict()}
        order["others_answer"] = is_shared or bool(rights.network.ports)
        byte = _PORTS + int(digest(service.ready)[:7], 16)
        with self._turn(byte, "the same `ready` command") if service.ready else contextlib.nullcontext():
            self._log("service", f"starting {self._name(index)}")
            _send(channel, order)
            deadline = time.monotonic() + self._patience
            while time.monotonic() < deadline:
                self._require_going_on()
                with contextlib.suppress(queue.Empty):
                    if not (report := self._reports.get(timeout=_TICK)):
                        raise ConnectionResetError
                    if report == (index, "up"):
                        return
                    raise _Failed(report[0], f"did not {'come' if report[0] == index else 'stay'} up: {report[1]}")
        awaited = f"port {service.port} did not answer" if service.port else "its `ready` command did not pass"
        raise _Failed(index, f"did not come up: {awaited} within {duration(self._patience)}")

    @contextlib.contextmanager
    def _turn(self, byte: int, what: str) -> Iterator[None]:
        """Where jobs share this machine's ports, keep other jobs off one, so that none takes another's for its own."""
        if self._locks is None:
            yield
            return
        if not _try_to_lock(self._locks, byte):
            self._log("note", f"waiting for another job, whose service has {what}")
            while not _try_to_lock(self._locks, byte):
                self._require_going_on()
                time.sleep(_TICK)
        try:
            yield
        finally:
            fcntl.lockf(self._locks, fcntl.LOCK_UN, 1, byte)

    def _require_going_on(self) -> None:
        if self._is_stopped():
            raise NotUp("it was stopped while its services started")

    @contextlib.contextmanager
    def _listening(self, channel: socket.socket, readers: list[int]) -> Iterator[None]:
        """Read the keepers' reports and the services' output, in a thread."""
        woken, wake = os.pipe()
        lines = LineBuffer(self._secrets, LONGEST_TEXT)

        def take_reports(data: bytes) -> None:
            for line in lines.feed(data):
                self._take_report(line)
            if not data:
                self._reports.put(None)

        def listen() -> None:
            with selectors.DefaultSelector() as selector:
                selector.register(woken, selectors.EVENT_READ)
                selector.register(channel, selectors.EVENT_READ, take_reports)
                for reader, output in zip(readers, self._outputs, strict=True):
                    selector.register(reader, selectors.EVENT_READ, output.feed)
                while woken in selector.get_map():
                    for key, _ in selector.select():
                        data = b""
                        with contextlib.suppress(ConnectionError):
                            data = os.read(key.fd, _CHUNK)
                        if key.data:
                            key.data(data)
                        if not data:
                            selector.unregister(key.fd)

        thread = threading.Thread(target=listen, name="services", daemon=True)
        thread.start()
        try:
            yield
        finally:
            os.close(wake)
            thread.join()
            os.close(woken)

    def _take_report(self, line: str) -> None:
        """Take a line from the channel. A job can write there too, so it may be anything."""
        word, _, text = line.strip().partition(" ")
        index = next((n for n in range(len(self._services)) if str(n) == word), None)
        if index is None or index in self._stopped:
            return
        if text == "up" and not self._outputs[index].is_up:
            self._outputs[index].is_up = True
        else:
            self._stopped[index] = text = one_line(text, 300)
            if self._outputs[index].is_up:
                self._log("note", f"{self._name(index)} has stopped: {text}")
        self._reports.put((index, text))

    def _name(self, index: int) -> str:
        return f"{SUBJECT} `{one_line(self._secrets.redact_text(self._services[index].title), 80)}`"

    def _describe(self, index: int, what: str) -> str:
        printed = " | ".join(filter(None, map(str.strip, plain(self._outputs[index].tail()).split("\n"))))
        if len(printed) > _TAIL_IN_A_REASON:
            printed = "…" + printed[-_TAIL_IN_A_REASON:]
        return one_line(f"{self._name(index)} {what}" + (f". Its log: {printed}" if printed else ""), 1000)


class _Failed(Exception):
    """A service failed during the start. The arguments are its index, and what happened."""


class _ServiceOutput:
    """What one service prints. The first lines go to the job's log, and the last are kept for a failure."""

    def __init__(self, secrets: Secrets, log: Callable[[str, str], None]) -> None:
        self._secrets, self._log = secrets, log
        self._lines, self._room = LineBuffer(secrets, LONGEST_TEXT), _LINES_LOGGED
        self._tail, self._kept = b"", _TAIL + secrets.longest
        self.is_up = False

    def feed(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-self._kept :]
        if self._room:
            for line in self._lines.feed(data)[: self._room]:
                self._log("service", line.rstrip("\n"))
                self._room -= 1
            if not self._room:
                self._log("service", f"[Only the first {_LINES_LOGGED} lines of a service are logged.]")

    def tail(self) -> str:
        """Return the end of the output, redacted. Its start is left out, since that may be half of a secret."""
        text = self._secrets.redact(self._tail)
        return text[self._secrets.longest if len(self._tail) == self._kept else 0 :].decode(errors="replace")


def _send(channel: socket.socket, order: Mapping[str, object]) -> None:
    channel.sendall(json.dumps(order).encode() + b"\n")


def _try_to_lock(descriptor: int, byte: int) -> bool:
    with contextlib.suppress(BlockingIOError):
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        return True
    return False
