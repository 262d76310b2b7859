# ruff: noqa: F811
import gzip
import io
import shutil
import subprocess
import sys

import pytest

from homes import Opened, command, mint, use  # noqa: F401
from oxios_server.ops.backup import encryption

pytestmark = pytest.mark.skipif(
    not (shutil.which("age") and shutil.which("ssh-keygen")), reason="needs age and ssh-keygen"
)


def run(*argv):
    return subprocess.run(argv, check=True, capture_output=True).stdout


@pytest.fixture
def token(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("key", "other"):
        run("age-keygen", "-o", name)
        (tmp_path / f"{name}.pub").write_bytes(run("age-keygen", "-y", name))
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "ssh")
    with Opened(home) as owner:
        return mint(owner)


def works_again(home, token):
    with Opened(home) as owner:
        return use(owner, token) == "OK"


@pytest.mark.parametrize("key", ["key", "ssh"])
def test_only_a_recipient_opens_a_backup_and_age_agrees(token, home, tmp_path, command, key):
    typed = (tmp_path / "key.pub").read_text()
    # As Notepad saves it.
    (tmp_path / "keys").write_text(f"# mine\r\n\r\n{(tmp_path / 'ssh.pub').read_text()}", "utf-16")
    assert command("backup", "--encrypt-to", typed, "--encrypt-to", "keys", "saved")[0] == 0
    assert b"keys.json" in gzip.decompress(run("age", "-d", "-i", key, "saved"))
    shutil.rmtree(home)
    sealed = (tmp_path / "saved").read_bytes()
    (tmp_path / "cut").write_bytes(sealed[:-20])
    for arguments, cause in (
        (["saved"], "--identity"),
        (["--identity", "other", "saved"], "cannot be decrypted"),
        (["--identity", "key.pub", "saved"], "neither an age identity"),
        (["--identity", key, "cut"], "cannot be decrypted"),
    ):
        code, said = command("restore", *arguments)
        assert code and cause in said and not (home / "keys.json").exists()
    assert command("restore", "--identity", key, "saved")[0] == 0
    assert works_again(home, token)


def test_a_backup_that_age_encrypted_is_restored(token, home, command):
    assert command("backup", "plain")[0] == 0
    run("age", "--armor", "-R", "key.pub", "-o", "saved", "plain")
    shutil.rmtree(home)
    assert command("restore", "--identity", "key", "saved")[0] == 0
    assert works_again(home, token)


def test_a_private_key_is_refused_as_a_recipient_and_not_shown(token, tmp_path, command):
    secret = (tmp_path / "key").read_text().split()[-1]
    for given in (secret, "key", "ssh", "age1typo", ""):
        code, said = command("backup", "--encrypt-to", given, "saved")
        assert code and "public key" in said and secret[16:] not in said
    assert not (tmp_path / "saved").exists()


def test_a_passphrase_opens_a_backup(token, home, command, monkeypatch):
    def typing(text, *arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return command(*arguments)

    assert "one line" in typing("", "backup", "--passphrase", "saved")[1]
    assert typing("bär battery\r\n", "backup", "--passphrase", "saved")[0] == 0
    shutil.rmtree(home)
    assert "cannot be decrypted" in typing("bar battery", "restore", "saved")[1]
    assert typing("bär battery", "restore", "saved")[0] == 0
    assert works_again(home, token)


def test_a_full_disk_is_named_even_at_the_last_write(token):
    cipher = encryption.to_recipients(["key.pub"])
    for size in (1, 1 << 18):
        with open("/dev/full", "wb", 0) as full, pytest.raises(OSError, match="No space"):
            cipher(io.BytesIO(bytes(size)), full)
