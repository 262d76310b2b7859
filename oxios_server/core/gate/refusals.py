"""Turns whatever went wrong into the error that the caller gets."""

from __future__ import annotations

from oxios import errors
from oxios_policies import decide
from oxios_policies.grant import Grant
from oxios_sandbox import errors as sandbox
from oxios_sandbox.spec import View
from oxios_server.core import log
from oxios_server.core.home import HomeFull, is_full
from oxios_server.core.reserved import Reserved

_KINDS: dict[type[Exception], type[errors.OxiosError]] = {
    sandbox.Unenforceable: errors.Unenforceable,
    sandbox.NoSpace: errors.DiskFull,
    sandbox.BadInput: errors.InvalidRequest,
    sandbox.Missing: errors.NotFound,
    sandbox.Changed: errors.Conflict,
}


def denied(refusal: decide.Refusal) -> errors.PermissionDenied:
    return errors.PermissionDenied(str(refusal), missing=refusal.asked, flag=refusal.flag)


def translate(
    error: Exception, grant: Grant | None, call: str, reserved: Reserved
) -> errors.OxiosError:
    view = View(volume=reserved.volume_folder(grant.volume) if grant and grant.volume else "")
    if isinstance(error, errors.OxiosError):
        return error
    if isinstance(error, sandbox.PathRefused):
        path = view.respelled(error.path)
        refusal = decide.path(grant, path, write=error.write) if grant else None
        if refusal and (not error.masked or refusal.flag.startswith("--unmask")):
            return denied(refusal)
        return errors.PermissionDenied(view.respelled(str(error)), missing=path)
    if isinstance(error, sandbox.SandboxError):
        kind = next((_KINDS[k] for k in type(error).__mro__ if k in _KINDS), errors.OxiosError)
        message, remedy = map(view.respelled, (str(error), error.remedy))
        return kind(message, remedy=remedy, errno=error.errno)
    if is_full(error):
        return HomeFull("a file")
    log.failure("a call failed", call=call)
    cause = error.strerror if isinstance(error, OSError) else type(error).__name__
    return errors.OxiosError(f"the kernel failed in call {call}: {cause}")
