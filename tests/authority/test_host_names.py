import subprocess
import sys

import pytest

import oxios
from oxios._shared.hosts import normal_host
from oxios._shared.terms import restriction
from oxios.v1.grant_pb2 import Restriction
from oxios_policies import decide
from oxios_policies.grant import first
from oxios_server.domains.web import reader
from oxios_server.domains.web.arguments import endpoint

SPELLINGS = {
    "faß.de": "xn--fa-hia.de",
    "FAẞ.de": "xn--fa-hia.de",
    "βόλος.example": "xn--nxasmm1c.example",
    "Bu\u0308cher.example": "xn--bcher-kva.example",
    "_acme.bücher.example": "_acme.xn--bcher-kva.example",
    "例え。テスト": "xn--r8jz45g.xn--zckzah",
    "ＥＸＡＭＰＬＥ.com": "example.com",
    "☃.example": "xn--n3h.example",
    "نامه\u200cای.example": "xn--mgba3gch31f060k.example",
}


@pytest.mark.parametrize(("typed", "meant"), SPELLINGS.items())
def test_a_host_is_spelled_by_uts_46_wherever_it_is_typed(typed, meant):
    link = restriction({"net": [f"*.{typed}.:443"], "secrets": [f"K@{typed}"]}, now=0)
    assert (link.net.names, link.secrets.names) == ([f"*.{meant}:443"], [f"K@{meant}"])
    assert endpoint(f"https://{typed}/") == (meant, 443)
    assert reader._ascii_name(typed) == meant


@pytest.mark.parametrize(
    "typed", ["a\u200db.example", "a／b.example", "＊.example", "a⒈example", "é" * 64, "é..example"]
)
def test_a_name_that_has_no_such_spelling_is_refused(typed):
    with pytest.raises(ValueError, match="is not HOST"):
        normal_host(typed)


def test_a_caveat_that_was_written_by_hand_keeps_its_meaning():
    grant = first(Restriction(net={"names": ["faß.de"]}))
    assert not decide.host(grant, "fass.de", 443) and decide.host(grant, "xn--fa-hia.de", 443)


def test_minting_spells_the_names_for_a_client_that_does_not(server):
    token = server.owner.tokens.mint(grant={"net": {"names": ["faß.de"]}}).token
    assert server.owner.with_token(token).tokens.inspect().grant.net.names == ["xn--fa-hia.de"]
    with pytest.raises(oxios.InvalidRequest, match="is not HOST"):
        server.owner.tokens.mint(grant={"net": {"names": ["é..example"]}})


def test_the_tables_are_loaded_only_for_a_name_that_needs_them():
    code = "import sys, oxios._shared.hosts as s; s.normal_host('a.test')"
    code += "; print('idna' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
