"""Running a program in a sandbox for a person: on a terminal of its own, or behind pipes.

The sandbox never holds one of the caller's descriptors. With the user's terminal it could read their keys, and through
/proc it could open for writing a file that they gave it to read.
"""

import contextlib
import fcntl
import os
import select
import signal
import sys
import termios
import threading
import tty
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future

from fleet.base.disk import lacks_room
from fleet.sandbox.rights import Connection, Program, Rights, Start
from fleet.sandbox.spawn import EXEC, Descriptors, shell_command

# A sandbox starts with no controlling terminal, and without one there is no Ctrl-C and no job control.
_TAKE_THE_TERMINAL = """
import fcntl, os, signal, sys, termios
if os.getsid(0) != os.getpid():
    os.setsid()
if os.isatty(0):
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
else:
    print("fleet: this runtime takes no terminal, so a shell has no prompt, and Ctrl-C ends it.", file=sys.stderr)
for name in ("SIGPIPE", "SIGXFSZ", "SIGINT", "SIGQUIT"):
    signal.signal(getattr(signal, name), signal.SIG_DFL)
os.execv(sys.argv[1], sys.argv[1:])
"""
_CHUNK = 65536
_STDIN, _STDOUT, _STDERR = 0, 1, 2


def run_attached(
    start: Start,
    python: str,
    argv: Sequence[str],
    env: Mapping[str, str],
    rights: Rights,
    launcher: Mapping[str, str],
    on_connection: Callable[[Connection], None],
) -> int:
    """Run a program with its input and output relayed to this process's, and return its exit code.

    It gets a terminal if this process reads from one and writes to one. `python` is fleet's own, in the sandbox.
    """
    with contextlib.ExitStack() as stack:
        with Descriptors() as theirs:
            if has_terminal := os.isatty(_STDIN) and os.isatty(_STDOUT):
                feed, terminal = os.openpty()
                stdin = stdout = theirs.add(terminal)
                termios.tcsetattr(terminal, termios.TCSANOW, termios.tcgetattr(_STDIN))
                stack.callback(os.close, feed)
                stack.enter_context(_as_a_window_onto(feed))
                outlets, feed = {os.dup(feed): _STDOUT}, os.dup(feed)
                argv = [python, "-I", "-S", "-c", _TAKE_THE_TERMINAL, *shell_command(EXEC, argv)]
                env = {**{name: launcher[name] for name in ("TERM", "COLORTERM") if name in launcher}, **env}
            else:
                (stdin, feed), (printed, stdout) = os.pipe(), os.pipe()
                theirs.add(stdin)
                theirs.add(stdout)
                outlets = {printed: _STDOUT}
            stderr = stdout
            if not os.path.sameopenfile(_STDOUT, _STDERR):  # else one stream keeps the two in order
                complaints, stderr = os.pipe()
                theirs.add(stderr)
                outlets[complaints] = _STDERR
            relays = [_relay(source, target, close=source) for source, target in outlets.items()]
            process = start(Program(argv, env, stdin, stdout, stderr, on_connection), rights)
        try:
            if has_terminal and not process.has_own_kernel:  # there, Ctrl-C would reach no program
                tty.setraw(_STDIN, termios.TCSADRAIN)  # until now, Ctrl-C could end the wait for its start
            _relay(_STDIN, feed, close=feed)
            code = process.wait()
        except BaseException:
            process.kill()
            process.wait()
            raise
        for relay in relays:
            if (error := relay.result()) and lacks_room(error):  # its exit code must not vouch for lost output
                raise error
    if process.stopped:
        print(f"fleet: {process.stopped}", file=sys.stderr)
    return code or int(bool(process.stopped))


@contextlib.contextmanager
def _as_a_window_onto(terminal: int) -> Iterator[None]:
    """Leave the keys of the user's terminal to the other one, and keep that one's size the same."""

    def resize(*_: object) -> None:
        with contextlib.suppress(OSError):
            fcntl.ioctl(terminal, termios.TIOCSWINSZ, fcntl.ioctl(_STDOUT, termios.TIOCGWINSZ, bytes(8)))

    settings, handler = termios.tcgetattr(_STDIN), signal.signal(signal.SIGWINCH, resize)
    resize()
    _set_raw_but_for_ctrl_c()
    try:
        yield
    finally:
        signal.signal(signal.SIGWINCH, handler)
        with contextlib.suppress(termios.error):  # it may have hung up
            termios.tcsetattr(_STDIN, termios.TCSAFLUSH, settings)  # unread input was meant for the sandbox


def _set_raw_but_for_ctrl_c() -> None:
    tty.setraw(_STDIN, termios.TCSADRAIN)
    settings = termios.tcgetattr(_STDIN)
    settings[tty.LFLAG] |= termios.ISIG
    termios.tcsetattr(_STDIN, termios.TCSANOW, settings)


def _relay(source: int, target: int, close: int) -> Future[OSError | None]:
    """Start copying until either side ends, and then close the sandbox's side, so that its program learns of that.

    The future's result is the error that ended it, if one did.
    """
    ended: Future[OSError | None] = Future()

    def copy() -> None:
        failure = None
        try:
            while select.select([source], [], []) and (data := os.read(source, _CHUNK)):
                while data:
                    select.select([], [target], [])  # the caller's descriptors may be non-blocking
                    data = data[os.write(target, data) :]
        except OSError as error:
            failure = error
        os.close(close)
        ended.set_result(failure)

    threading.Thread(target=copy, name="relay", daemon=True).start()
    return ended
