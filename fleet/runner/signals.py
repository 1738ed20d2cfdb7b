"""The signals that ask a runner to stop its job. They are noted from its first moment, and acted on when it can."""

import contextlib
import os
import signal

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT)


class Signals:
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
