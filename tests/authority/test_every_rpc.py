"""Walks the descriptors, so that an rpc added later is covered with no new code."""

import dataclasses
import time

import grpc
import pytest
from google.rpc import error_details_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from grpc_status import rpc_status

import oxios
from oxios._shared.catalog import catalog
from oxios._shared.scopes import DOMAINS, RIGHTS
from oxios._shared.terms import restriction
from oxios.v1 import options_pb2 as options
from oxios.v1.grant_pb2 import Restriction
from oxios_server.core.gate import table
from oxios_server.domains import loading

RPCS = list(catalog().values())
EVERYTHING = {
    "models": ["*"],
    "images": ["*"],
    "allow": [f"{domain}:{right}" for domain in DOMAINS for right in RIGHTS],
}
each_rpc = pytest.mark.parametrize("rpc", RPCS, ids=lambda rpc: rpc.name)


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(server.address) as opened:
        yield opened


def attempt(channel, rpc, token, request=b""):
    """The ErrorInfo reason, or OK. It uses nothing of our client."""
    metadata = [("authorization", f"Bearer {token}")] if token else []
    try:
        list(channel.stream_stream(rpc.path)(iter([request]), metadata=metadata, timeout=60))
    except grpc.RpcError as failure:
        info = error_details_pb2.ErrorInfo()
        assert rpc_status.from_call(failure).details[0].Unpack(info)
        return info.reason
    return "OK"


def able(server, mint, rpc):
    if rpc.resource == options.RESOURCE_VOLUME:
        return mint("supervisor", volume="every-rpc", workspace=".").token
    if rpc.resource == options.RESOURCE_OWNER:
        return server.owner.token
    return mint("supervisor", **EVERYTHING).token


@each_rpc
def test_only_a_live_genuine_token_gets_through(server, mint, channel, rpc):
    good = able(server, mint, rpc)
    forged = dataclasses.replace(good._macaroon, signature=bytes(32))
    expired = good.restrict(restriction({"ttl": 1}, now=time.time() - 60))
    revoked = good.narrow()
    server.owner.tokens.revoke(token=revoked)

    assert attempt(channel, rpc, None) == "INVALID_TOKEN"
    assert attempt(channel, rpc, oxios.Token._wrap(forged).reveal()) == "INVALID_TOKEN"
    assert attempt(channel, rpc, expired.reveal()) == "TOKEN_EXPIRED"
    assert attempt(channel, rpc, revoked.reveal()) == "TOKEN_REVOKED"
    assert attempt(channel, rpc, revoked.narrow().reveal()) == "TOKEN_REVOKED"
    # The control: an empty request may be wrong in itself, and it gets past the token's checks.
    assert attempt(channel, rpc, good.reveal()) in ("OK", "INVALID_REQUEST", "NOT_FOUND")


@pytest.mark.parametrize(
    "rpc", [rpc for rpc in RPCS if rpc.resource != options.RESOURCE_SELF], ids=lambda rpc: rpc.name
)
def test_an_insufficient_token_is_refused_and_audited(server, mint, channel, rpc):
    empty = server.owner.with_token(server.owner.tokens.mint(grant=Restriction(label="x")).token)
    strong = mint("supervisor", **EVERYTHING).token
    other = next(r.tool for r in RPCS if r.listed and r.tool != rpc.tool)
    lacking = [empty.token, strong.narrow(tools=[other])]
    if rpc.resource == options.RESOURCE_OWNER:
        lacking += [strong, server.owner.token.narrow()]
    if rpc.resource == options.RESOURCE_PATH and options.RIGHT_WRITE in rpc.rights:
        lacking.append(strong.narrow(read=["."], images=[]))
    if rpc.resource == options.RESOURCE_DOMAIN:
        for right in rpc.rights:
            name = f"{rpc.service}:{RIGHTS[right - 1]}"
            lacking.append(strong.narrow(allow=set(EVERYTHING["allow"]) - {name}))
    for token in lacking:
        assert attempt(channel, rpc, token.reveal()) == "PERMISSION_DENIED"
    assert [(r["event"], r["tool"]) for r in server.audit(empty)] == [("refusal", rpc.name)]


def test_what_any_token_may_call_is_about_itself_and_never_listed():
    free = [rpc for rpc in RPCS if rpc.resource == options.RESOURCE_SELF]
    assert {rpc.name for rpc in free if rpc.service not in ("tokens", "tools", "work")} == {
        "budget.usage"
    }
    assert not any(rpc.listed for rpc in free)


def test_no_listed_tool_returns_a_token():
    returning = [rpc for rpc in RPCS if "token" in rpc.method.output_type.fields_by_name]
    assert returning
    assert not any(rpc.listed for rpc in returning)


def test_bytes_that_are_no_request_are_refused(kernel, channel):
    reason = attempt(channel, catalog()["exec.run"], kernel.token.reveal(), b"\xff\xff")
    assert reason == "INVALID_REQUEST"


def test_every_rpc_has_a_function_in_its_module():
    assert all(callable(loading.function(*each.args)) for each in loading.handlers(RPCS).values())


def test_an_rpc_with_no_right_or_no_handler_stops_start_up():
    handlers = loading.handlers(RPCS)
    assert len(table.build(RPCS, handlers)) == len(RPCS)
    with pytest.raises(ValueError, match="does not declare"):
        table.build([dataclasses.replace(RPCS[0], rights=()), *RPCS[1:]], handlers)
    del handlers["exec.run"]
    with pytest.raises(ValueError, match="ExecService/Run has no handler"):
        table.build(RPCS, handlers)


def test_the_tool_list_follows_the_token(kernel):
    def names(handle):
        return {tool.name for tool in handle.tools.list().tools}

    assert "exec.run" in names(kernel)
    assert "exec.run" not in names(kernel.narrow(exec=[]))
    assert names(kernel.narrow(tools=["exec_run"])) == {"exec.run"}


def test_health_and_reflection_answer_without_a_token(channel):
    health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health.SERVING
    reflected = ProtoReflectionDescriptorDatabase(channel)
    assert "oxios.v1.ExecService" in reflected.get_services()
    assert reflected.FindFileContainingSymbol("oxios.v1.ExecService").service[0].method
