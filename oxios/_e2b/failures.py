"""Errors as E2B's SDKs know them: an HTTP status, and a code of the Connect protocol."""

from __future__ import annotations

import sys
import traceback

from pydantic import ValidationError

from oxios import errors
from oxios._shared.token import redact

_CODES = {
    400: "invalid_argument",
    401: "unauthenticated",
    403: "permission_denied",
    404: "not_found",
    408: "deadline_exceeded",
    409: "already_exists",
    413: "invalid_argument",
    422: "failed_precondition",
    429: "resource_exhausted",
    501: "unimplemented",
    502: "unavailable",
    503: "unavailable",
    504: "deadline_exceeded",
    507: "failed_precondition",
}
# The first that fits. A Conflict is not 409, which an SDK takes for "it is paused already".
_STATUSES = (
    (errors.InvalidToken, 401),
    (errors.PermissionDenied, 403),
    (errors.BudgetExceeded, 429),
    (errors.DiskFull, 507),
    (errors.InvalidRequest, 400),
    (errors.NotFound, 404),
    (errors.Conflict, 422),
    (errors.Unenforceable, 501),
    (errors.Unavailable, 503),
    (errors.DeadlineExceeded, 504),
)


class Failure(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, redact(message)[:4096]
        self.code = _CODES.get(status, "internal")
        super().__init__(self.message)


def unsupported(what: str, remedy: str = "") -> Failure:
    return Failure(501, f"oxios does not support {what}" + f"; {remedy}" * bool(remedy))


def gone(why: str = "") -> Failure:
    # The SDKs look for the first words.
    return Failure(502, "The sandbox was not found" + f": {why}" * bool(why))


def failure_of(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "the request"
        if first["type"] == "extra_forbidden":
            return Failure(400, f"oxios does not know the field {field}, so it cannot enforce it")
        return Failure(400, f"{field}: {first['msg']}")
    if isinstance(error, errors.Unavailable) and "already" in error.message:
        # The kernel has only so many sandboxes, calls and watches.
        return Failure(429, str(error))
    if isinstance(error, errors.PermissionDenied) and error.errno == "EROFS":
        return Failure(403, f"{error}; write elsewhere, or make the template an image")
    if isinstance(error, errors.OxiosError):
        status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 500)
        return Failure(status, str(error))
    # Without its message, which could hold anything that a caller sent.
    place = "".join(traceback.format_tb(error.__traceback__))
    print(f"oxios: a request failed with {type(error).__name__}\n{place}", file=sys.stderr)
    return Failure(500, "the endpoint failed; its log says where")
