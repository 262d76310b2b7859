"""Errors on the wire: a google.rpc.Status that carries one ErrorInfo."""

from __future__ import annotations

import re
from typing import Any

import grpc

from oxios import errors
from oxios._shared import addressing, tls_settings
from oxios._shared.token import redact

DETAILS_KEY = "grpc-status-details-bin"
# Status text travels in HTTP/2 trailers, which most clients cap at 8 KiB.
_MAX_BYTES = 700
_TEXTS = ("missing", "flag", "remedy", "errno")
_NO_CONNECTION = "failed to connect to all addresses"
_UNRESOLVED = "errors resolving"


def _clip(text: str) -> str:
    data = redact(text).encode("utf-8", "backslashreplace")
    return data[:_MAX_BYTES].decode("utf-8", "ignore") + ("..." if len(data) > _MAX_BYTES else "")


def pack(error: errors.OxiosError) -> tuple[grpc.StatusCode, str, bytes]:
    """The code, message and details trailer for an error."""
    from google.rpc import error_details_pb2, status_pb2

    code = grpc.StatusCode[error.code]
    facts = {name: getattr(error, name) for name in _TEXTS}
    facts |= {"retry_after": str(error.retry_after or ""), "cause": error._cause}
    status = status_pb2.Status(code=code.value[0], message=_clip(error.message))
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(
            reason=error.reason,
            domain=errors.DOMAIN,
            metadata={key: _clip(value) for key, value in facts.items() if value},
        )
    )
    return code, status.message, status.SerializeToString()


def unpack(failure: Any, address: str) -> errors.OxiosError:
    """The error for a failed call, whether the kernel or gRPC itself ended it."""
    from google.rpc import error_details_pb2, status_pb2

    message, code = failure.details() or "", failure.code()
    for key, value in failure.trailing_metadata() or ():
        if key != DETAILS_KEY:
            continue
        # Its own message, since gRPC puts another there if the caller cancels as this arrives.
        status = status_pb2.Status.FromString(value)
        for detail in status.details:
            info = error_details_pb2.ErrorInfo()
            if detail.Unpack(info) and info.domain == errors.DOMAIN:
                cause = info.metadata.get("cause", "")
                kind = errors._by_reason(info.reason, cause) or errors.OxiosError
                facts = {k: info.metadata.get(k, "") for k in _TEXTS}
                wait = float(info.metadata.get("retry_after", 0))
                return kind(status.message, retry_after=wait, **facts)
    if code == grpc.StatusCode.UNAVAILABLE:
        return _unreachable(failure, address)
    if code == grpc.StatusCode.UNIMPLEMENTED:
        return errors.OxiosError(
            "the kernel lacks this call, as an older version of oxios would",
            remedy="restart it with this version",
        )
    if code == grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in message:
        return errors.InvalidRequest(f"the message is too large: {message}")
    return (errors._by_reason(code.name) or errors.OxiosError)(message or code.name)


def _is_from_grpc(failure: Any) -> bool:
    """Whether the connection failed, as against the kernel saying that it cannot take work."""
    keys = (key for key, _ in failure.trailing_metadata() or ())
    return failure.code() == grpc.StatusCode.UNAVAILABLE and DETAILS_KEY not in keys


def never_sent(failure: Any) -> bool:
    """gRPC fails a call in these words only when it had no connection to put it on."""
    return _is_from_grpc(failure) and (failure.details() or "").startswith(_NO_CONNECTION)


def may_pass(failure: Any, address: str) -> bool:
    """Whether the connection failed in a way that another moment could mend."""
    details = failure.details() or ""
    lasting = (
        "No such file" in details
        or _UNRESOLVED in details
        or tls_settings.refusal(details, address)
    )
    return _is_from_grpc(failure) and not lasting


def _unreachable(failure: Any, address: str) -> errors.Unavailable:
    details, tls = failure.details() or "", addressing.is_tls(address)
    absent = f"no kernel answers at {address}"
    if _UNRESOLVED in details:
        return errors.Unavailable(f"{absent}: its name cannot be resolved")
    if not never_sent(failure):
        return errors.Unavailable(
            f"the connection to {address} was lost during the call: {_clip(details)}",
            remedy="the call may have taken effect, so check before you repeat it",
        )
    if tls and (refused := tls_settings.refusal(details, address)):
        return refused
    if addressing.socket_path(address) or "Connection refused" in details:
        return errors.Unavailable(absent, remedy="start one with: oxios serve")
    if not re.search("closed|reset|Broken pipe|[Hh]andshake|SSL|TSI|End of TCP", details):
        return errors.Unavailable(f"{absent}: {_clip(details.rpartition('last error: ')[2])}")
    # A kernel that wants another certificate, or TLS at all, only hangs up.
    return errors.Unavailable(
        f"{address} closed the connection before any call",
        remedy="if it asks for client certificates, give a current RSA or ECDSA one from its"
        " authority in OXIOS_TLS_CERT and OXIOS_TLS_KEY"
        if tls
        else f"if it serves TLS, use tls://{address}",
    )
