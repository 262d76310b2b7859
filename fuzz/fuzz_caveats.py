"""Caveats, one a line, as a holder may write them by hand: a grant comes out, or InvalidToken."""

import tempfile
from contextlib import suppress

from oxios import InvalidRequest, InvalidToken, PermissionDenied, Token
from oxios._shared.macaroon import Macaroon
from oxios._shared.token import MAX_LINKS
from oxios.v1 import grant_pb2 as pb
from oxios_policies import decide
from oxios_policies.grant import as_restriction, effective
from oxios_server.core.caller import Authenticator
from oxios_server.core.home import Home
from oxios_server.core.keys import Keys

SEEDS = [
    b'{"workspace":"a","paths":{"read":["..","/link/b"],"write":["b"]},"hide":["*.pem","./x/"]}',
    b'{"net":{"names":["*.a.test:443","[::1]:80"]},"secrets":{"names":["K@x.a.test"]}}\n{}',
    b'{"limits":{"memoryBytes":"9","cpuSeconds":1.5},"budget":{"calls":3,"concurrentRuns":1}}',
    b'{"expiresAt":"2031-01-01T00:00:00.5+01:00","label":"\\u00e9","protect":["/w/**/[a-c]"]}',
    b'{"mcp":{"names":["s/t"]},"spaces":{"names":["a/b"]},"allow":{"names":["cron:read"]}}',
    b'{"origin":{"owner":true,"env":{"A":"b"}},"exec":{"names":["argv"]},"tools":{}}',
]
_messages = (pb.Restriction, pb.Paths, pb.Limits, pb.Budget, pb.Origin, pb.Names)
WORDS = [f'"{field.json_name}":' for each in _messages for field in each.DESCRIPTOR.fields]
WORDS += ["null", "1e999", '"NaN"', "-1", "\\ud800", "\\u0000", "../", "**", "[]", "{}", "9" * 400]

_home = tempfile.TemporaryDirectory()
_keys = Keys(Home(_home.name))
_authenticator = Authenticator(_keys)
_root = _keys.issue(
    pb.Restriction(
        workspace="/w",
        paths=pb.Paths(read=["/r"], write=["/w"]),
        hide=["./.env"],
        net=pb.Names(names=["*.a.test"]),
        origin=pb.Origin(aliases={"/link": "/w"}),
    )
)


def check(data):
    macaroon: Macaroon = _root._macaroon
    for caveat in data.split(b"\n")[: MAX_LINKS - 1]:
        macaroon = macaroon.add(caveat)
    token = Token._wrap(macaroon)
    with suppress(InvalidToken, InvalidRequest, PermissionDenied):
        token.narrow(read=["/w/a"], ttl=1, memory=1)
    try:
        grant = _authenticator.caller(token.reveal()).grant
    except InvalidToken:
        return
    as_restriction(grant).SerializeToString()
    root = effective(_root._links)
    assert not (grant.owner or grant.exec or grant.allow or grant.secrets or grant.toolchains)
    assert decide.path(grant, "/w/.env", write=False) and decide.host(grant, "b.test", 443)
    for path in (*grant.read, "/w/a/b"):
        for write in (False, True):
            assert decide.path(grant, path, write=write) or not decide.path(root, path, write=write)
