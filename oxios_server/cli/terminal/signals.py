"""Catching signals for a loop to read, and passing on a command's fate to this process."""

from __future__ import annotations

import os
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

# These cannot be caught, or are about this process's own faults, children and use of the terminal.
_OWN = "KILL STOP SEGV BUS FPE ILL TRAP SYS CHLD PIPE XFSZ TTIN TTOU"
FORWARDED = signal.valid_signals() - {getattr(signal, f"SIG{name}") for name in _OWN.split()}


@contextmanager
def caught(fd: int) -> Iterator[None]:
    """Writes the number of each signal to `fd`. One that is ignored, as under nohup, stays so."""
    with ExitStack() as stack:
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(fd, warn_on_full_buffer=False))
        for number in FORWARDED:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: None))
        yield


@contextmanager
def _handled(number: int, how: signal.Handlers) -> Iterator[None]:
    if number == signal.SIGKILL:
        yield
        return
    before = signal.signal(number, how)
    try:
        yield
    finally:
        signal.signal(number, before)


def tell_rest_of_job(number: int) -> None:
    """Does what the terminal would have done for a key, had it not been raw."""
    with _handled(number, signal.SIG_IGN):
        os.killpg(0, number)


def stop(number: int) -> None:
    """Returns once this process is continued, or at once if no shell could continue it."""
    if signal.getsignal(number) != signal.SIG_IGN:
        with _handled(number, signal.SIG_DFL):
            signal.raise_signal(number)


@contextmanager
def dying_if_interrupted() -> Iterator[None]:
    """For Ctrl-C before the command has started, or after it has ended."""
    try:
        yield
    except KeyboardInterrupt:
        die(signal.SIGINT)
        raise


def die(number: int) -> int:
    """Ends this process by a signal, since a shell leaves a loop only for a command that did.

    Returns the exit code to use if that has no effect, as for the first process of a container.
    """
    # A core file would hold the token, and say nothing of the command. To a handler that takes
    # cores through a pipe, only a limit of 1 means none.
    most = resource.getrlimit(resource.RLIMIT_CORE)[1]
    resource.setrlimit(resource.RLIMIT_CORE, (1 if most else 0, most))
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        with _handled(number, signal.SIG_DFL):
            signal.raise_signal(number)
    return 128 + number
