"""Answers the kernel's questions about the hosts that one command asks for."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import oxios
from oxios.v1.tokens_pb2 import AttendRequest, AttendResponse
from oxios_server.cli import sessions
from oxios_server.cli.output import complain
from oxios_server.core.keys import Keys


@contextmanager
def attended(kernel: oxios.Kernel, allows: Callable[[AttendResponse], bool]) -> Iterator[None]:
    """`allows` runs on a thread of its own. It speaks for OXIOS_TOKEN, or else for the owner."""
    above = None if sessions.has_token() else Keys(sessions.open_home()).owner()
    answers: queue.SimpleQueue[AttendRequest | None] = queue.SimpleQueue()
    answers.put(AttendRequest(id=kernel.token.id))
    leaving = threading.Event()

    def answer(questions: Iterator[AttendResponse]) -> None:
        try:
            for each in questions:
                allowed = allows(each)
                answers.put(AttendRequest(**{"allow" if allowed else "deny": each.place}))
        except (oxios.OxiosError, OSError) as error:
            if not leaving.is_set():
                complain(f"no more hosts can be asked about: {getattr(error, 'message', error)}")
        finally:
            answers.put(None)

    with ExitStack() as stack:
        attendant = stack.enter_context(oxios.connect(kernel.address, above))
        questions = iter(stack.enter_context(attendant.tokens.attend(iter(answers.get, None))))
        stack.callback(answers.put, None)
        stack.callback(leaving.set)
        next(questions, None)
        threading.Thread(target=answer, args=(questions,), daemon=True).start()
        yield
