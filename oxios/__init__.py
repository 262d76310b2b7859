"""The thin client of oxios: token-bearing stubs, and sandbox objects built on them.

What this file exports, and the generated messages in `oxios.v1`, are public.
"""

from typing import TYPE_CHECKING

from oxios._client import (
    AsyncKernel,
    Kernel,
    connect,
    connect_async,
    connect_owner,
    local,
    local_async,
)
from oxios._shared.terms import MintTerms, Terms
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
    ProviderDenied,
    QuotaExhausted,
    TokenExpired,
    TokenRevoked,
    Unavailable,
    Unenforceable,
    WrongNode,
)
from oxios.v1.exec_pb2 import Outcome

if TYPE_CHECKING:
    from oxios._ports.asynchronous import AsyncForward
    from oxios._ports.blocking import Forward
    from oxios._sandbox import (
        AsyncFiles,
        AsyncProcess,
        AsyncSandbox,
        AsyncWatch,
        Cell,
        Change,
        CommandFailed,
        Entry,
        Files,
        Output,
        Process,
        Progress,
        Result,
        Sandbox,
        Transfer,
        Watch,
    )
else:

    def __getattr__(name):
        """The sandbox objects are loaded at first use."""
        if name not in __all__:
            raise AttributeError(f"module 'oxios' has no attribute {name!r}")
        from importlib import import_module

        ports = {"Forward": "_ports.blocking", "AsyncForward": "_ports.asynchronous"}
        return getattr(import_module(f"oxios.{ports.get(name, '_sandbox')}"), name)


__all__ = [
    "AsyncFiles",
    "AsyncForward",
    "AsyncKernel",
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncWatch",
    "BudgetExceeded",
    "Cancelled",
    "Cell",
    "Change",
    "CommandFailed",
    "Conflict",
    "ContextFull",
    "DeadlineExceeded",
    "DiskFull",
    "Entry",
    "Files",
    "Forward",
    "InvalidRequest",
    "InvalidToken",
    "Kernel",
    "MintTerms",
    "NotFound",
    "Outcome",
    "Output",
    "OxiosError",
    "PermissionDenied",
    "Process",
    "Progress",
    "ProviderDenied",
    "QuotaExhausted",
    "Result",
    "Sandbox",
    "Terms",
    "Token",
    "TokenExpired",
    "TokenRevoked",
    "Transfer",
    "Unavailable",
    "Unenforceable",
    "Watch",
    "WrongNode",
    "connect",
    "connect_async",
    "connect_owner",
    "fingerprint",
    "local",
    "local_async",
]
