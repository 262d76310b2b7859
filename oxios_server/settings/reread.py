"""Settings that are read again while the kernel serves. A mistake in them stops nothing."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from oxios.errors import OxiosError
from oxios_server.core import log
from oxios_server.core.text import safe

T = TypeVar("T")


class LastGood(Generic[T]):
    """For each source, such as a file's path: the settings that it last gave with no mistake."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._good: dict[Hashable, T] = {}
        self._reported: dict[Hashable, str] = {}

    def read(self, source: Hashable, load: Callable[[], T], default: T | None = None) -> T:
        """Reports each mistake once. Raises it instead if there is nothing to go on with."""
        with self._lock:
            try:
                self._good[source] = load()
            except (OxiosError, OSError) as error:
                if (kept := self._good.get(source, default)) is None:
                    raise
                if self._reported.get(source) != str(error):
                    self._reported[source] = str(error)
                    until = (
                        "the last good settings hold" if source in self._good else "it is ignored"
                    )
                    log.warn(safe(str(error)), f"until that is mended, {until}")
                return kept
            self._reported.pop(source, None)
            return self._good[source]

    def forget(self, gone: Callable[[Any], bool]) -> None:
        """So that a source which is removed does not come back with a later mistake."""
        with self._lock:
            for source in [source for source in self._good if gone(source)]:
                del self._good[source]
