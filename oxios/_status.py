"""Errors on the wire: a google.rpc.Status that carries one ErrorInfo."""

from __future__ import annotations

from typing import Any

import grpc

from oxios import errors
from oxios._token import redact

DETAILS_KEY = "grpc-status-details-bin"
# Status text travels in HTTP/2 trailers, which most clients cap at 8 KiB.
_MAX_BYTES = 700


def _clip(text: str) -> str:
    data = redact(text).encode("utf-8", "backslashreplace")
    return data[:_MAX_BYTES].decode("utf-8", "ignore") + ("..." if len(data) > _MAX_BYTES else "")


def pack(error: errors.OxiosError) -> tuple[grpc.StatusCode, str, bytes]:
    """The code, message and details trailer for an error."""
    from google.rpc import error_details_pb2, status_pb2

    code = grpc.StatusCode[error.code]
    facts = {"missing": error.missing, "flag": error.flag, "remedy": error.remedy}
    facts["retry_after"] = str(error.retry_after or "")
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
        for detail in status_pb2.Status.FromString(value).details:
            info = error_details_pb2.ErrorInfo()
            if detail.Unpack(info) and info.domain == errors.DOMAIN:
                kind = errors._by_reason(info.reason) or errors.OxiosError
                facts = {k: info.metadata.get(k, "") for k in ("missing", "flag", "remedy")}
                return kind(
                    message, retry_after=float(info.metadata.get("retry_after", 0)), **facts
                )
    if code == grpc.StatusCode.UNAVAILABLE:
        return errors.Unavailable(
            f"no kernel answers at {address}", remedy="start one with: oxios serve"
        )
    if code == grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in message:
        return errors.InvalidRequest(f"the message is too large: {message}")
    return (errors._by_reason(code.name) or errors.OxiosError)(message or code.name)
