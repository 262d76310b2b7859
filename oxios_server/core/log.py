"""The operator's log. It holds ids and never tokens. Until `configure`, only `warn` is heard."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager, suppress
from typing import Any

from oxios._shared.token import redact
from oxios_server.core.text import safe

LEVELS = ("debug", "info", "warning", "error")
_logger: Any = None
_hears_info = False
_writing = threading.Lock()


@contextmanager
def _without(module: str) -> Iterator[None]:
    """structlog loads rich wherever it is installed, for tracebacks that are never used."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault(module, None)
    try:
        yield
    finally:
        if modules[module] is None:
            del modules[module]


class _Lines:
    """A log on a full disk loses lines, and must not fail the call that would free it."""

    def __getattr__(self, level: str) -> Callable[[str], None]:
        return self._write

    def _write(self, line: str) -> None:
        with _writing, suppress(OSError):
            sys.stderr.write(f"{line}\n")
            sys.stderr.flush()


def configure(level: str, *, as_json: bool) -> None:
    global _logger, _hears_info
    with _without("rich"):
        import structlog

    _hears_info = level in ("debug", "info")

    def render(logger: Any, name: str, event: MutableMapping[str, Any]) -> str:
        if as_json:
            return redact(str(renderer(logger, name, event)))
        # Only a record's first line starts at the margin, so no text can pass for a record.
        return "\n    ".join(map(safe, str(renderer(logger, name, event)).split("\n")))

    renderer: Any = (
        structlog.processors.JSONRenderer()
        if as_json
        else structlog.dev.ConsoleRenderer(colors=False, repr_native_str=True)
    )
    _logger = structlog.wrap_logger(
        # One write for each line, so that nobody reads half of one.
        _Lines(),
        wrapper_class=structlog.make_filtering_bound_logger(level),
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            # As plain text: a richer traceback would show local variables, and those hold tokens.
            structlog.processors.format_exc_info,
            render,
        ],
    ).bind()


def capture_the_rest() -> None:
    """For a process that is the kernel's alone: libraries and dying threads log here too."""
    import logging

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say = _logger.error if record.levelno >= logging.ERROR else _logger.warning
            try:
                text = record.getMessage()
            except (TypeError, ValueError):
                text = str(record.msg)
            say("a library reports", source=record.name, text=text, exc_info=record.exc_info)

    def uncaught(error: BaseException | None) -> None:
        _logger.error("an exception was not handled", exc_info=error)

    logging.basicConfig(handlers=[Forward()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    sys.excepthook = lambda kind, error, trace: uncaught(error)
    threading.excepthook = lambda what: uncaught(what.exc_value)
    sys.unraisablehook = lambda what: uncaught(what.exc_value)


def hears_info() -> bool:
    return _hears_info


def info(event: str, **facts: object) -> None:
    if _logger:
        _logger.info(event, **facts)


def warn(event: str, *lines: str) -> None:
    """For a person. With no log it goes to standard error, so the text must be safe to print."""
    if _logger:
        _logger.warning(event, **({"details": lines} if lines else {}))
    else:
        print("\n       ".join([f"oxios: {event}", *lines]), file=sys.stderr, flush=True)


def error(event: str, **facts: object) -> None:
    if _logger:
        _logger.error(event, **facts)


def failure(event: str, **facts: object) -> None:
    """Logs the exception that is being handled."""
    if _logger:
        _logger.exception(event, **facts)
