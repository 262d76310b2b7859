"""Makes a failure name the step that it happened in."""

from __future__ import annotations

import errno

_MOVED = (errno.ELOOP, errno.ENOENT, errno.ENOTDIR, errno.EISDIR)


class StepFailed(Exception):
    def __init__(self, message: str, *, changed: bool = False) -> None:
        super().__init__(message)
        self.reply = {"error": message, "changed": changed}


class step:
    """A context manager. `on_host` is for files that others can move once they are planned for."""

    def __init__(self, name: str, *, on_host: bool = False) -> None:
        self._name, self._on_host = name, on_host

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if not isinstance(error, OSError):
            return
        if self._on_host and error.errno in _MOVED:
            cause = "it was moved or replaced while the sandbox was being made"
            raise StepFailed(f"cannot {self._name}: {cause}", changed=True) from None
        raise StepFailed(f"cannot {self._name}: {error.strerror}") from None
