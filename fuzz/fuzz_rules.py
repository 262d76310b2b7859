"""Two network rules and a request, on three lines: the rules' text, and the proxy's check."""

import posixpath
import re
from contextlib import suppress
from urllib.parse import unquote

import h11

from oxios._shared import net_rules
from oxios._shared.scopes import KINDS
from oxios_sandbox.egress.proxy import paths, permits
from oxios_sandbox.egress.rules import Check, Permit

SEEDS = [
    b"GET,HEAD a.test/repos/acme\nget post https://*.test/repos/\nGET /repos/acme/x?y",
    b"a.test:443/@a%2fb/*\n*\nPUT /%40a%2Fb/c;d",
    b"WEBSOCKET wss://[::1]/%61\n[::1]/a/b\nGET /a/%62/%2e%2e",
    "* é.test/é\nPOST|PUT *.test:1/%C3%A9/**\nPOST /%c3%a9/a%2fb".encode(),
]
WORDS = [*net_rules.METHODS, "://", "/..", "%2e", "%2F", "%25", "%40", "%5c", ";", "/*", "0x7f.1"]


def _sent(scope, request):
    """The path that the proxy sends under this rule, or None."""
    rule = net_rules.parse(scope)
    checks = [Check("a.test", [Permit(rule.methods, rule.path)])]
    with suppress(permits.Refused):
        target, _ = permits.admit(request, request.target, None, checks, websocket=False)
        return target.decode("latin-1").partition("?")[0]
    return None


def _readings(path):
    """As servers might take it: decoded up to twice, and with or without parameters."""
    for text in (path, unquote(path), unquote(unquote(path))):
        for each in (text, re.sub(";[^/]*", "", text)):
            yield posixpath.normpath(each.replace("\\", "/"))


def check(data):
    *texts, line = [*data.decode(errors="replace").split("\n", 2), "", ""][:3]
    scopes = []
    for text in texts:
        with suppress(ValueError):
            scopes.append(net_rules.normal_rule(text))
    met = net_rules.meet_rules(*scopes) if len(scopes) == 2 else None
    for scope in filter(None, (*scopes, met)):
        # The kernel reads it again from the token, and must find the same.
        assert KINDS["net"].normal(scope) == scope
        assert paths.normal(path := net_rules.parse(scope).path) == path
        assert not met or KINDS["net"].covers([scope], met)
    method, _, target = line.partition(" ")
    try:
        request = h11.Request(
            method=method.encode(), target=target.encode(), headers=[("Host", "a")]
        )
    except h11.ProtocolError:
        return
    offered = net_rules.rule_for(method, "a.test:1", target.partition("?")[0])
    assert KINDS["net"].normal(offered) == offered
    for scope in scopes:
        rule, sent = net_rules.parse(scope), _sent(scope, request)
        if sent is None:
            assert not met or _sent(met, request) is None
            continue
        assert method in (rule.methods or [method])
        for read, granted in zip(_readings(sent), _readings(rule.path), strict=True):
            assert not rule.path or f"{read}/".startswith(f"{granted}/")
