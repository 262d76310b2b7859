import base64
import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymacaroons import MACAROON_V2, Macaroon, Verifier

import oxios
from oxios._shared.terms import restriction
from oxios._shared.token import MAX_LINKS, PREFIX, write_caveat
from oxios_server.core.caller import Authenticator
from oxios_server.core.home import Home
from oxios_server.core.keys import Keys


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return Keys(Home(str(tmp_path_factory.mktemp("keys"))))


@pytest.fixture(scope="module")
def token(keys):
    first = restriction({"workspace": "/w", "write": ["."], "exec": ["argv"]}, now=0)
    return keys.issue(first).narrow(read=["src"]).narrow(max_calls=3)


def raw(token):
    body = token.reveal().removeprefix(PREFIX)
    return base64.urlsafe_b64decode(body + "=" * (-len(body) % 4))


def text(data):
    return PREFIX + base64.urlsafe_b64encode(data).decode().rstrip("=")


def foreign(token):
    return Macaroon.deserialize(token.reveal().removeprefix(PREFIX))


def with_caveat(handle, caveat):
    macaroon = foreign(handle.token)
    macaroon.add_first_party_caveat(caveat)
    return handle.with_token(PREFIX + macaroon.serialize())


def root_key(server):
    stored = json.loads((server.home / "keys.json").read_text())
    return stored["current"], bytes.fromhex(stored["keys"][stored["current"]])


def test_a_change_to_any_one_byte_is_refused(keys, token):
    authenticator, data = Authenticator(keys), raw(token)
    assert authenticator.caller(text(data)).id == token.id
    for at in range(len(data)):
        for bit in (0x01, 0x20, 0x80):
            with pytest.raises(oxios.InvalidToken):
                authenticator.caller(text(data[:at] + bytes([data[at] ^ bit]) + data[at + 1 :]))


@given(data=st.data())
def test_any_splice_of_the_signed_bytes_is_refused(keys, token, data):
    whole = raw(token)
    start = data.draw(st.integers(2, len(whole)))
    end = data.draw(st.integers(start, len(whole)))
    changed = whole[:start] + data.draw(st.binary(max_size=8)) + whole[end:]
    if changed != whole:
        with pytest.raises(oxios.InvalidToken):
            Authenticator(keys).caller(text(changed))


@pytest.mark.parametrize("order", [(0, 1), (0, 2), (1, 2), (0, 2, 1), (0, 1, 2, 2)])
def test_links_cannot_be_dropped_repeated_or_reordered(keys, token, order):
    macaroon = foreign(token)
    macaroon.caveats = [macaroon.caveats[n] for n in order]
    with pytest.raises(oxios.InvalidToken, match="signature"):
        Authenticator(keys).caller(PREFIX + macaroon.serialize())


@given(st.text() | st.binary().map(text) | st.binary().map(lambda data: text(b"\2\2" + data)))
def test_junk_is_an_invalid_token_and_nothing_worse(keys, junk):
    with pytest.raises(oxios.InvalidToken):
        Authenticator(keys).caller(junk)


def test_pymacaroons_verifies_our_tokens(server, kernel):
    verifier = Verifier()
    verifier.satisfy_general(lambda caveat: "nonce" in json.loads(caveat))
    assert verifier.verify(foreign(kernel.narrow(ttl=60).token), root_key(server)[1])


def test_the_kernel_accepts_a_token_that_pymacaroons_made(server, workspace):
    name, key = root_key(server)
    macaroon = Macaroon("a location", f"1:{name}:theirs", key, version=MACAROON_V2)
    macaroon.add_first_party_caveat(write_caveat(restriction({"exec": ["argv"]}, now=0)))
    handle = server.owner.with_token(PREFIX + macaroon.serialize())
    assert handle.exec.run(argv=["echo", "hi"]).stdout == b"hi\n"


def test_pymacaroons_can_narrow_and_cannot_widen(kernel, workspace):
    reader = with_caveat(kernel, '{"nonce": "1", "paths": {"read": ["/"]}}')
    assert list(reader.tokens.inspect().grant.paths.read) == [str(workspace)]
    assert reader.exec.run(argv=["touch", "new"]).exit_code == 1
    assert kernel.exec.run(argv=["touch", "new"]).exit_code == 0


@pytest.mark.parametrize(
    "caveat",
    [
        '{"futureKind": {}}',
        '{"paths": {"execute": ["/"]}}',
        '{"origin": {"owner": true}}',
        '{"budget": {"calls": -1}}',
        '{"limits": {"cpuSeconds": "NaN"}}',
        '{"net": {"names": ["ftp://x"]}}',
        '{"exec": {}, "exec": {"names": ["argv"]}}',
        "time < 2030-01-01",
        "[]",
    ],
)
def test_a_caveat_that_is_not_understood_denies(kernel, caveat):
    assert with_caveat(kernel, '{"nonce": "1"}').tokens.inspect().id
    with pytest.raises(oxios.InvalidToken, match="caveat"):
        with_caveat(kernel, caveat).tokens.inspect()


def test_a_token_used_as_a_label_is_never_stored(kernel):
    assert kernel.narrow(label="plain").tokens.inspect().id
    with pytest.raises(oxios.InvalidToken, match="label"):
        kernel.narrow(label=kernel.token.reveal()).tokens.inspect()


def test_a_third_party_caveat_is_refused(token):
    macaroon = foreign(token)
    macaroon.add_third_party_caveat("elsewhere", "key", "id")
    with pytest.raises(oxios.InvalidToken, match="third-party"):
        oxios.Token(PREFIX + macaroon.serialize())


def test_equal_restrictions_get_different_ids_under_one_parent(token):
    one, other = token.narrow(ttl=5), token.narrow(ttl=5)
    assert one.id != other.id
    assert one.link_ids[:-1] == other.link_ids[:-1] == token.link_ids


def test_printing_a_token_or_a_handle_shows_no_secret(kernel):
    shown = f"{kernel!r} {kernel} {kernel.token!r} {kernel.token} {kernel.token._macaroon!r}"
    assert kernel.token.id in shown
    assert PREFIX not in shown
    assert pickle.loads(pickle.dumps(kernel.token)).id == kernel.token.id


def test_the_deepest_token_works_and_one_more_link_is_refused(kernel):
    while len(kernel.token.link_ids) < MAX_LINKS:
        kernel = kernel.narrow(label="x" * 250)
    assert len(kernel.token.reveal()) > 16_384
    assert kernel.exec.run(argv=["true"]).exit_code == 0
    with pytest.raises(oxios.InvalidRequest, match="at most 64 links"):
        kernel.narrow()


@pytest.mark.parametrize(
    ("terms", "excess"),
    [
        ({"read": ["../proj-old"]}, "--read .*/proj-old"),
        ({"write": ["."]}, "--write .*/proj"),
        ({"net": ["a.test"]}, "--net a.test"),
        ({"exec": ["shell"]}, "--exec shell"),
        ({"memory": "8G"}, "--memory"),
        ({"ttl": "2h"}, "--ttl"),
    ],
)
def test_asking_for_more_than_is_held_names_the_excess(mint, terms, excess):
    with pytest.raises(oxios.PermissionDenied, match=excess):
        mint("readonly", ttl="1h").narrow(**terms)
