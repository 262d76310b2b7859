"""Addresses, the plan and the scrubber. Nothing here connects."""

import base64
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from egress.rig import VALUE, rules, secret
from oxios_sandbox.egress import Egress, Scrubber, is_public
from oxios_sandbox.egress.addresses import split_authority
from oxios_sandbox.egress.vault import may_send_in_clear
from oxios_sandbox.errors import BadInput

NOT_PUBLIC = """
    0.0.0.0 0 10.1.2.3 100.64.0.1 100.127.255.255 127.0.0.1 127.1 127.0.0.1. 0x7f.1 0177.0.0.1
    0X7F.1 2130706433 169.254.1.1 172.16.0.1 172.31.255.255 192.168.1.1 192.0.0.8 192.0.2.1
    198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 ::127.0.0.1 ::8.8.8.8 ::ffff:127.0.0.1 ::FFFF:a00:1
    ::ffff:0:a00:1 64:ff9b::10.0.0.1 64:ff9b:1::8.8.8.8 2002:7f00:1:: 2002:c0a8:101::1 2001::1
    2001:db8::1 fc00::1 fd00::1 fe80::1 fe80::1%eth0 fec0::1 ff02::1 ff0e::1 localhost example.com
    8.8.8.8@10.0.0.1 10.0.0.1@8.8.8.8 8.8.8.256 8.8.8.8.8
"""
PUBLIC = """
    8.8.8.8 8.8.8.8. 0x8.8.8.8 134744072 100.63.255.255 100.128.0.0 172.32.0.0 223.255.255.255
    2606:4700::1111 ::ffff:8.8.8.8 64:ff9b::8.8.8.8 2002:808:808::1
"""


def planned(*hosts, secrets=(), trust=b""):
    return Egress(rules(*hosts, secrets=secrets), [].append, None, upstream_trust=trust)


def test_only_internet_addresses_are_public_in_any_spelling():
    assert [host for host in NOT_PUBLIC.split() if is_public(host)] == []
    assert [host for host in PUBLIC.split() if not is_public(host)] == []


def test_a_host_has_one_spelling():
    assert split_authority("API.Example.COM.:443") == ("api.example.com", 443)
    assert split_authority("0x7f.1") == ("127.0.0.1", None)
    assert split_authority("[0:0::1]:80") == ("::1", 80)
    assert split_authority("[::ffff:10.0.0.1]:80") == ("10.0.0.1", 80)


@pytest.mark.parametrize(
    "text",
    ["", "a@b", "a:1@b", "a..b", "a..", "a:0", "a:65536", "::1", "[a]", "a b", "a\n", "é", "a.1"],
)
def test_what_is_not_a_host_is_rejected(text):
    with pytest.raises(ValueError):
        split_authority(text)


@pytest.mark.parametrize(
    ("pattern", "port", "address", "allowed"),
    [
        ("api.test", 8000, "127.0.0.1", True),
        ("api.test:80", 80, "192.0.2.1", True),
        ("api.test", 80, "192.0.2.1", False),
        ("api.test:443", 443, "192.0.2.1", False),
        ("api.test:8443", 8443, "192.0.2.1", False),
    ],
)
def test_clear_text_needs_loopback_or_a_named_http_port(pattern, port, address, allowed):
    assert may_send_in_clear(secret(pattern), "api.test", port, address) is allowed


def test_no_grant_sets_up_nothing():
    egress = planned()
    assert (egress.listeners, egress.hosts, egress.env("/h"), egress.home_files) == ((), (), {}, {})
    egress.serve([])
    egress.close()


def test_named_hosts_and_loopback_ports_get_listeners():
    loopback = "localhost:8000", "127.0.0.1:8000", "[::1]:80"
    egress = planned("a.test", "a.test:443", "db.test:5432", "*.b.test", "*", "10.0.0.1", *loopback)
    at = dict(egress.hosts)
    assert at.keys() == {"a.test", "db.test"} and at["a.test"] != at["db.test"]
    assert egress.listeners[1:] == (
        (at["a.test"], 80),
        (at["a.test"], 443),
        (at["db.test"], 5432),
        ("127.0.0.1", 8000),
        ("::1", 80),
    )


def test_our_own_addresses_keep_clear_of_granted_ones():
    usual = planned("a.test")
    (_, port), (address, _) = usual.listeners[:2]
    moved = planned("a.test", f"127.0.0.1:{port}", f"{address}:80")
    assert moved.listeners[0][1] != port and dict(moved.hosts)["a.test"] != address
    assert moved.env("/h")["https_proxy"] == f"http://127.0.0.1:{moved.listeners[0][1]}"


def test_the_sandboxs_own_loopback_skips_the_proxy_unless_all_of_the_hosts_is_granted():
    assert "localhost" in planned("localhost:8000").env("/h")["no_proxy"]
    assert planned("localhost").env("/h")["no_proxy"] == ""


def test_the_guest_gets_the_kernels_roots_but_no_key_beside_them(ca, tmp_path, monkeypatch):
    (tmp_path / "roots").write_bytes(
        b"-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n" + ca.pem
    )
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "roots"))
    egress = planned("a.test", trust=None)
    bundle = egress.home_files[egress.env("/h")["SSL_CERT_FILE"].removeprefix("/h/")]
    assert ca.pem in bundle and b"PRIVATE" not in bundle


def test_a_grant_without_secrets_does_not_load_cryptography():
    code = """if True:
        import sys
        from oxios_sandbox.egress import Egress, Rules, Secret
        for secrets in (), (Secret("K", "v", max),):
            Egress(Rules(("a.test",), max, secrets), print, None)
            print("cryptography" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"False", b"True"]


@pytest.mark.parametrize("value", ["", f"{VALUE}\n", f"{VALUE}\r\nX: y", f" {VALUE}"])
def test_a_value_unfit_for_a_header_is_refused_without_being_shown(value):
    with pytest.raises(BadInput, match="KEY") as error:
        planned("a.test", secrets=[secret("a.test", value)])
    assert VALUE not in str(error.value) + repr(secret("a.test", value))


@settings(deadline=None, database=None)
@given(st.lists(st.sampled_from([b"abac", b"ab", b"a", b"c", b"x", b"\n"])), st.integers(1, 9))
def test_scrubbing_does_not_depend_on_where_a_stream_is_cut(parts, size):
    data, scrubber = b"".join(parts), Scrubber({b"abac": b"1", b"abacx": b"2"})
    fed = [scrubber.feed(data[at : at + size]) for at in range(0, len(data), size)]
    assert b"".join(fed) + scrubber.flush() == data.replace(b"abacx", b"2").replace(b"abac", b"1")


def test_what_is_held_back_does_not_tell_a_right_guess_from_a_wrong_one():
    egress = planned("a.test", secrets=[secret("a.test")])
    assert egress.scrubber().feed(b"is " + VALUE[:3].encode()) == b"is "
    assert egress.scrubber().feed(b"is zzz") == b"is "


@pytest.mark.parametrize("before", [b"", b"u", b"u:"])
def test_a_value_is_found_at_any_offset_inside_base64(before):
    text = base64.b64encode(before + VALUE.encode() + b"tail")
    clean = planned("a.test", secrets=[secret("a.test")]).scrubber().whole(text)
    assert text[4:20] not in clean
