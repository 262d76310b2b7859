"""The models that a token names. For each reply: reserve its tokens, stream it, and settle.

The reservation is for the worst case. Part of it comes back only when the provider has finished
and reported its usage, or has plainly done no work.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Self

from oxios.errors import BudgetExceeded, OxiosError, Unavailable
from oxios.v1 import model_pb2 as pb
from oxios_server.core.account import Account, Lease
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.domains.models import config, history, inline
from oxios_server.domains.models.provider import Draft, Overrun
from oxios_server.domains.models.routes import Drivers, find
from oxios_server.runtime.helpers import Helpers

_KIND = "model_tokens"
# What a provider's chat template adds to a prompt, and to each part of it.
_FRAME_TOKENS, _PART_TOKENS = 512, 8
# Usual text has about four, and no token has less than one.
_BYTES_PER_TOKEN = 3
# Providers scale an image down, so its cost does not follow its bytes. This is as much text.
_IMAGE_BYTES = 1600 * _BYTES_PER_TOKEN
# Of one reply, whatever its provider says.
_MOST_COUNTED = 100_000_000


@dataclass(frozen=True)
class Handlers:
    _drivers: Drivers
    _account: Account
    _helpers: Helpers

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.part(Drivers), call.account, call.get(Helpers))

    def serve(self, requests: Iterator[pb.ServeModelRequest]) -> Iterator[pb.ServeModelResponse]:
        return inline.serve(self._drivers.served, self._helpers.work, requests)

    def generate(self, asked: pb.GenerateRequest) -> Iterator[pb.GenerateResponse]:
        account, helpers = self._account, self._helpers
        route = find(self._drivers, account.caller, asked.model)
        request = route.prepare(asked)
        lease = _reserve(account, request, route.usual_output_tokens)
        draft, usage, work = Draft(request.max_output_tokens), None, helpers.work
        try:
            try:
                with closing(route.provider(request, draft, helpers)) as texts:
                    for text in texts:
                        yield pb.GenerateResponse(text=text)
            except Overrun:
                draft.cut()
            except OxiosError:
                usage = draft.usage
                raise
            work.check()
            if not draft.end:
                raise Unavailable(f"the reply from {route.driver} broke off before its end")
            usage = draft.usage
        finally:
            if usage:
                used = usage.input_tokens + usage.output_tokens
                # A client's own figure must not spend its ancestors' budgets beyond its own.
                own = route.driver.startswith(f"{config.INLINE}/")
                lease.settle(min(used, lease.reserved) if own else used)
            elif not (draft.billable or work.stopped):
                lease.settle(0)
            account.record(
                "inference",
                driver=route.driver,
                input_tokens=usage and usage.input_tokens,
                output_tokens=usage and usage.output_tokens,
                charged=int(lease.reserved),
                used={_KIND: _counted(request, draft, stopped=work.stopped is not None)},
            )
        reply = draft.reply(route.driver)
        windows = filter(None, (route.context_tokens, draft.context_tokens))
        reply.context_tokens = min(windows, default=0)
        yield pb.GenerateResponse(reply=reply)


def _size(request: pb.GenerateRequest) -> int:
    return request.ByteSize() + sum(_IMAGE_BYTES - len(i.data) for i in history.images(request))


def _counted(request: pb.GenerateRequest, draft: Draft, *, stopped: bool) -> int:
    """For usage: the provider's figure, or an estimate if it did work and gave none."""
    if usage := draft.usage:
        return max(0, min(usage.input_tokens + usage.output_tokens, _MOST_COUNTED))
    worked = draft.billable or stopped
    return (_size(request) + draft.characters) // _BYTES_PER_TOKEN if worked else 0


def _reserve(account: Account, request: pb.GenerateRequest, usual: int) -> Lease:
    """Lowers the request's limit to what was reserved.

    A call that cannot have its worst case takes all that is left, which keeps others out. Only
    such a call can overspend, and only by as much as its prompt is denser than usual.
    """
    size, wanted = _size(request), request.max_output_tokens or usual
    frame = _FRAME_TOKENS + _PART_TOKENS * (len(request.messages) + len(request.tools))
    lease = account.lease(_KIND, size + frame + wanted)
    if lease.limited:
        left, prompt = int(lease.reserved), size // _BYTES_PER_TOKEN
        if left <= prompt:
            lease.settle(0)
            raise BudgetExceeded(
                f"the budget has {left} model tokens left, and the prompt needs about {prompt}",
                missing=_KIND,
            )
        request.max_output_tokens = min(wanted, left - prompt)
    return lease
