"""How a long operation learns that its caller is gone."""

from collections.abc import Callable

from oxios_sandbox.errors import SandboxError

Stop = Callable[[], bool]


class Stopped(SandboxError):
    """The call was cancelled, or its authority ended, before it finished."""


def never() -> bool:
    return False


def check(stopped: Stop) -> None:
    if stopped():
        raise Stopped("the call was stopped")
