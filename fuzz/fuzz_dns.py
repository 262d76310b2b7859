"""A guest's DNS packet: it is dropped, or gets a small answer about the very name that it asks."""

import socket

from oxios_sandbox.egress.proxy import dns

_HEAD = b"id\1\0\0\1" + bytes(6)
SEEDS = [
    _HEAD + b"\1a\4Test\0\0\1\0\1",
    _HEAD + b"\0030x7\0011\0\0\x1c\0\1" + b"\0\0\x29\x10" + bytes(7),
    _HEAD + b"\3a.b\xc0\x0c\0\x10\0\1",
]
WORDS = ["\0\0\1\0\1", "\x3f" + "a" * 63, "\x09localhost", "\1.", "\3127"]
_ADDRESS = "192.0.2.1"


def check(data):
    if not (question := dns.parse(data)):
        return
    assert data.startswith(question.asked)
    if question.name:
        spelled = b"".join(b"%c%b" % (len(p), p) for p in question.name.encode().split(b"."))
        assert question.asked[12:-4].lower() == spelled + b"\0"
        # Or a resolver would take the name for an address.
        try:
            socket.inet_aton(question.name)
        except OSError:
            pass
        else:
            raise AssertionError(question.name)
    for address in (None, "", _ADDRESS):
        answer = dns.reply(question, address)
        assert answer[:2] == data[:2] and answer[12:].startswith(question.asked[12:])
        record = answer[len(question.asked) :]
        assert len(record) == 16 * answer[7] <= 16
        assert not record or record.endswith(socket.inet_aton(address))
        assert dns.parse(answer) is None
