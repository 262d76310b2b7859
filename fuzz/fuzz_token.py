"""A token's text and its macaroon: they parse, and then encode to the same, or are InvalidToken."""

import base64
from contextlib import suppress

from oxios import InvalidToken, Token
from oxios._shared.macaroon import Macaroon
from oxios._shared.token import PREFIX

KEY = b"k" * 32
_first = Macaroon.issue(KEY, b"1:key:nonce").add(b'{"paths":{"read":["/w"]}}')
_genuine = [_first, _first.add(b'{"label":"%b"}' % (b"x" * 200))]
SEEDS = [*(each.encode() for each in _genuine), Token._wrap(_first).reveal().encode()]
WORDS = [PREFIX, "=", "\0\2", "\1\0", "\6 "]


def check(data):
    for text in (data.decode(errors="surrogateescape"), PREFIX + _base64(data)):
        with suppress(InvalidToken):
            token = Token(text)
            macaroon = token._macaroon
            assert Macaroon.decode(macaroon.encode()) == macaroon
            assert len(token.link_ids) == len(macaroon.caveats)
            assert macaroon in _genuine or not macaroon.signed_by(KEY)
            assert len(token._links) == len(macaroon.caveats)


def _base64(data):
    return base64.urlsafe_b64encode(data).decode()
