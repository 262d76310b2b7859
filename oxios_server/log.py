"""The operator's log. It holds ids and never tokens. Until `configure`, only `warn` is heard."""

from __future__ import annotations

import sys
from collections.abc import MutableMapping
from typing import Any

from oxios._token import redact

LEVELS = ("debug", "info", "warning", "error")
_logger: Any = None


def configure(level: str, *, as_json: bool) -> None:
    global _logger
    import structlog

    def render(logger: Any, name: str, event: MutableMapping[str, Any]) -> str:
        return redact(str(renderer(logger, name, event)))

    renderer: Any = (
        structlog.processors.JSONRenderer()
        if as_json
        else structlog.dev.ConsoleRenderer(colors=False, repr_native_str=True)
    )
    _logger = structlog.wrap_logger(
        structlog.PrintLogger(sys.stderr),
        wrapper_class=structlog.make_filtering_bound_logger(level),
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            # As plain text: a richer traceback would show local variables, and those hold tokens.
            structlog.processors.format_exc_info,
            render,
        ],
    ).bind()


def info(event: str, **facts: object) -> None:
    if _logger:
        _logger.info(event, **facts)


def warn(event: str, *lines: str) -> None:
    """For a person. With no log it goes to standard error, so the text must be safe to print."""
    if _logger:
        _logger.warning(event, **({"details": lines} if lines else {}))
    else:
        print("\n       ".join([f"oxios: {event}", *lines]), file=sys.stderr, flush=True)


def failure(event: str, **facts: object) -> None:
    """Logs the exception that is being handled."""
    if _logger:
        _logger.exception(event, **facts)
