"""The published vectors, which pymacaroons made. The TypeScript and Go clients check them too."""

import json
from pathlib import Path

import pytest

import oxios
from oxios_server.core.caller import Authenticator
from oxios_server.core.home import Home, write_private
from oxios_server.core.keys import Keys

VECTORS = json.loads((Path(__file__).parents[2] / "docs/token-vectors.json").read_bytes())


def each(kind):
    return pytest.mark.parametrize("vector", VECTORS[kind], ids=lambda vector: vector["name"])


@pytest.fixture(scope="module")
def authenticate(tmp_path_factory):
    """What a kernel with the vectors' root key does with a token."""
    home, name = Home(str(tmp_path_factory.mktemp("keys"))), VECTORS["key_name"]
    stored = {"version": 1, "current": name, "keys": {name: VECTORS["root_key"]}}
    write_private(home.path / "keys.json", json.dumps(stored).encode())
    return Authenticator(Keys(home)).caller


@each("valid")
def test_a_valid_token_has_these_parts(authenticate, vector):
    token = oxios.Token(vector["token"])
    assert token._macaroon.identifier.decode() == vector["identifier"]
    assert [caveat.decode() for caveat in token._macaroon.caveats] == vector["caveats"]
    assert token._macaroon.signature.hex() == vector["signature"]
    assert list(token.link_ids) == list(authenticate(vector["token"]).ids) == vector["link_ids"]


@each("narrowing")
def test_narrowing_gives_this_token_and_this_grant(authenticate, vector):
    macaroon = oxios.Token(vector["token"])._macaroon.add(vector["caveat"].encode())
    narrowed = oxios.Token._wrap(macaroon)
    assert (narrowed.reveal(), narrowed.id) == (vector["narrowed"], vector["id"])
    grant = authenticate(vector["narrowed"]).grant
    assert {kind: list(getattr(grant, kind)) for kind in vector["holds"]} == vector["holds"]


@each("rules")
def test_network_rules_are_written_like_this_or_refused(vector):
    token = oxios.Token(vector["token"])
    if "error" in vector:
        with pytest.raises(getattr(oxios, vector["error"])):
            token.narrow(net=vector["typed"])
    else:
        assert token.narrow(net=vector["typed"])._links[-1].net.names == vector["written"]


@each("malformed")
def test_a_malformed_token_does_not_parse(vector):
    with pytest.raises(oxios.InvalidToken, match="malformed"):
        oxios.Token(vector["token"])


@each("forged")
def test_a_forged_token_parses_and_does_not_verify(authenticate, vector):
    token = oxios.Token(vector["token"])
    with pytest.raises(oxios.InvalidToken, match="signature is wrong"):
        authenticate(token.reveal())


@each("refused")
def test_a_signed_token_that_is_not_understood_is_refused(authenticate, vector):
    token = oxios.Token(vector["token"])
    assert token._macaroon.signed_by(bytes.fromhex(VECTORS["root_key"]))
    with pytest.raises(oxios.InvalidToken, match=r"caveat|not issued"):
        authenticate(token.reveal())
