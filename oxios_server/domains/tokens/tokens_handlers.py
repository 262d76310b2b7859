from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from oxios._shared.scopes import one_of
from oxios._shared.terms import restriction
from oxios._shared.token import read_caveat
from oxios.errors import InvalidRequest
from oxios.v1 import tokens_pb2 as pb
from oxios_policies import policy
from oxios_policies.grant import as_restriction
from oxios_server.core import pages
from oxios_server.core.call import Call
from oxios_server.core.store import KnownLink
from oxios_server.core.tokens import Tokens
from oxios_server.domains.tokens.attending import Attending
from oxios_server.domains.tokens.completion import Completion
from oxios_server.domains.tokens.drafts import Drafts

_MAX_GRACE = _MAX_TTL = 366 * 86_400
_PAGE = 1000


def mint(call: Call, request: pb.MintRequest) -> pb.MintResponse:
    if request.HasField("grant") == request.HasField("policy"):
        raise InvalidRequest("tokens.mint needs grant or policy, and not both")
    drafted = call.get(Drafts).link(request.policy) if request.HasField("policy") else request.grant
    if call.grant.owner:
        drafted = call.get(Completion).complete(drafted)
    token, withheld = call.get(Tokens).mint(drafted)
    return pb.MintResponse(token=token.reveal(), id=token.id, withheld=withheld)


def renew(call: Call, request: pb.RenewRequest) -> pb.RenewResponse:
    if not 0 < request.ttl_seconds <= _MAX_TTL:
        raise InvalidRequest("tokens.renew needs a ttl, of at most a year")
    token = call.get(Tokens).renew(request.id, request.token, request.ttl_seconds)
    end = token._links[-1].expires_at
    return pb.RenewResponse(token=token.reveal(), id=token.id, expires_at=end)


def rotate(call: Call, request: pb.RotateKeyRequest) -> pb.RotateKeyResponse:
    if not (request.HasField("grace_seconds") and 0 <= request.grace_seconds <= _MAX_GRACE):
        raise InvalidRequest("tokens.rotate needs a grace, from 0 seconds to a year")
    # This call is itself work under the old key, and must not wait for itself to stop.
    call.work.finish()
    done = call.get(Tokens).rotate(request.grace_seconds)
    return pb.RotateKeyResponse(key=done.key, token=done.owner.reveal(), stopped=done.stopped)


def inspect(call: Call, request: pb.InspectRequest) -> pb.InspectResponse:
    tokens = call.get(Tokens)
    held, links = tokens.inspect(request.id)
    grant, states = as_restriction(held), tokens.states(links)
    if held.owner:
        grant.origin.owner = True
    return pb.InspectResponse(
        id=request.id or call.caller.id, grant=grant, links=(_link(k, states[k.id]) for k in links)
    )


def template(call: Call, request: pb.GetTemplateRequest) -> pb.GetTemplateResponse:
    try:
        # First, or a caller could have the kernel read a file.
        name = one_of(request.name, policy.TEMPLATES, "template")
    except ValueError as error:
        raise InvalidRequest(str(error)) from None
    return pb.GetTemplateResponse(grant=restriction(policy.load(name).terms, now=0))


def revoke(call: Call, request: pb.RevokeRequest) -> pb.RevokeResponse:
    tokens = call.get(Tokens)
    done = tokens.revoke_token(request.token) if request.token else tokens.revoke_id(request.id)
    return pb.RevokeResponse(id=done.id, stopped=done.stopped, known=done.known)


def attend(call: Call, requests: Iterator[pb.AttendRequest]) -> Iterator[pb.AttendResponse]:
    yield from call.get(Attending).serve(requests)


def tree(call: Call, request: pb.TreeRequest) -> pb.TreeResponse:
    size, after = pages.size(request.page_size, _PAGE, _PAGE), pages.number(request.page_token)
    tokens = call.get(Tokens)
    known, token = pages.page(
        partial(tokens.beneath, after or 0),
        size,
        lambda k: k.position,
        lambda k: len(k.restriction),
    )
    states = tokens.states(known)
    return pb.TreeResponse(links=(_link(k, states[k.id]) for k in known), next_page_token=token)


def _link(known: KnownLink, state: pb.LinkState.ValueType) -> pb.Link:
    restriction = read_caveat(known.restriction.encode())
    link = pb.Link(
        id=known.id,
        parent_id=known.parent,
        restriction=restriction,
        revoked=known.revoked,
        state=state,
    )
    link.first_seen.FromMilliseconds(int(known.first_seen * 1000))
    if known.renewed:
        link.renewed_until.FromMilliseconds(round(known.renewed * 1000))
    for field, allowed in restriction.budget.ListFields():
        setattr(link.spent, field.name, type(allowed)(known.spent.get(field.name, 0)))
    return link
