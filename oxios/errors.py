"""The errors of oxios. Each class is one stable `reason`, or `cause`, in the status's ErrorInfo."""

from __future__ import annotations

from typing import ClassVar

DOMAIN = "oxios"


class OxiosError(Exception):
    """`missing` names the authority that was lacking, and `remedy` says the way forward."""

    reason: ClassVar[str] = "INTERNAL"
    # The name of the gRPC status code.
    code: ClassVar[str] = "INTERNAL"
    # Tells apart a class that shares its parent's reason, which older clients then still get.
    _cause: ClassVar[str] = ""

    def __init__(
        self,
        message: str,
        *,
        missing: str = "",
        flag: str = "",
        remedy: str = "",
        retry_after: float = 0,
        errno: str = "",
    ):
        super().__init__(message)
        self.message = message
        self.missing = missing
        # The command-line flag that would grant what is missing.
        self.flag = flag
        self.remedy = remedy or (f"to allow it, mint a token with {flag}" if flag else "")
        # Seconds to wait before trying again, if that is known.
        self.retry_after = retry_after
        # For a failure of a file, the system's name for it, such as ENOENT.
        self.errno = errno

    def __str__(self) -> str:
        return f"{self.message}; {self.remedy}" if self.remedy else self.message


class InvalidToken(OxiosError):
    """The token is missing, malformed or forged, or has ended."""

    reason = "INVALID_TOKEN"
    code = "UNAUTHENTICATED"


class TokenExpired(InvalidToken):
    reason = "TOKEN_EXPIRED"


class TokenRevoked(InvalidToken):
    reason = "TOKEN_REVOKED"


class PermissionDenied(OxiosError):
    """The token is good, and does not hold what the call needs."""

    reason = "PERMISSION_DENIED"
    code = "PERMISSION_DENIED"


class BudgetExceeded(OxiosError):
    reason = "BUDGET_EXCEEDED"
    code = "RESOURCE_EXHAUSTED"


class InvalidRequest(OxiosError):
    reason = "INVALID_REQUEST"
    code = "INVALID_ARGUMENT"


class ContextFull(InvalidRequest):
    """The conversation is longer than the model can take."""

    reason = "CONTEXT_FULL"


class DiskFull(InvalidRequest):
    """A granted folder's file system, or the user's quota there, has no room for the change."""

    _cause = "DISK_FULL"


class ProviderDenied(InvalidRequest):
    """An outside service, such as a model's, refuses the kernel's key or what was asked."""

    _cause = "PROVIDER_DENIED"


class QuotaExhausted(ProviderDenied):
    """The account at an outside service has no credit or quota left. A short wait is no use."""

    _cause = "QUOTA_EXHAUSTED"


class NotFound(OxiosError):
    reason = "NOT_FOUND"
    code = "NOT_FOUND"


class WrongNode(NotFound):
    """Another node holds it. `missing` is that node's address, if it advertises one."""

    reason = "WRONG_NODE"


class Conflict(OxiosError):
    """Something changed since the caller last looked. Nothing was altered."""

    reason = "CONFLICT"
    code = "ABORTED"


class Unenforceable(OxiosError):
    """The kernel's host cannot enforce this grant, so nothing ran."""

    reason = "UNENFORCEABLE"
    code = "FAILED_PRECONDITION"


class Unavailable(OxiosError):
    """No kernel answers, or it cannot take work now."""

    reason = "UNAVAILABLE"
    code = "UNAVAILABLE"


class DeadlineExceeded(OxiosError):
    reason = "DEADLINE_EXCEEDED"
    code = "DEADLINE_EXCEEDED"


class Cancelled(OxiosError):
    reason = "CANCELLED"
    code = "CANCELLED"


def _by_reason(reason: str, cause: str = "") -> type[OxiosError] | None:
    kinds = (v for v in globals().values() if isinstance(v, type) and issubclass(v, OxiosError))
    found = {kind._cause: kind for kind in kinds if kind.reason == reason}
    return found.get(cause) or found.get("")
