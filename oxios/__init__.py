"""The thin client of oxios: token-bearing stubs, and nothing else.

What this file exports, and the generated messages in `oxios.v1`, are public.
"""

from oxios._client import (
    AsyncKernel,
    Kernel,
    connect,
    connect_async,
    connect_owner,
    local,
    local_async,
)
from oxios._shared.terms import Terms
from oxios._shared.tls_settings import fingerprint
from oxios._shared.token import Token
from oxios.errors import (
    BudgetExceeded,
    Cancelled,
    Conflict,
    ContextFull,
    DeadlineExceeded,
    DiskFull,
    InvalidRequest,
    InvalidToken,
    NotFound,
    OxiosError,
    PermissionDenied,
    TokenExpired,
    TokenRevoked,
    Unavailable,
    Unenforceable,
    WrongNode,
)
from oxios.v1.exec_pb2 import Outcome

__all__ = [
    "AsyncKernel",
    "BudgetExceeded",
    "Cancelled",
    "Conflict",
    "ContextFull",
    "DeadlineExceeded",
    "DiskFull",
    "InvalidRequest",
    "InvalidToken",
    "Kernel",
    "NotFound",
    "Outcome",
    "OxiosError",
    "PermissionDenied",
    "Terms",
    "Token",
    "TokenExpired",
    "TokenRevoked",
    "Unavailable",
    "Unenforceable",
    "WrongNode",
    "connect",
    "connect_async",
    "connect_owner",
    "fingerprint",
    "local",
    "local_async",
]
