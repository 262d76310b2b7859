"""Encrypted backups: the archive inside an age file, which the `age` program opens too."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import IO, Any, Self

from oxios._shared.extras import how_to_install
from oxios.errors import InvalidRequest
from oxios_policies.policy import decode_text, read_limited

_HEADER = b"age-encryption.org/v1\n"
_ARMOR = b"-----BEGIN AGE ENCRYPTED FILE-----"
_RECIPIENTS = ("age1", "ssh-")
# The library takes a passphrase only for what fits in memory.
_MAX_WITH_PASSPHRASE = 1 << 30
# Encrypting adds a header, and 16 bytes to each 64 KiB.
_MAX_OVERHEAD = 1 << 20

# Copies one file to another, encrypting or decrypting it.
Cipher = Callable[[IO[bytes], IO[bytes]], object]


def _age() -> Any:
    try:
        import pyrage
    except ImportError:
        message = "an encrypted backup needs the extra encryption"
        raise InvalidRequest(message, remedy=how_to_install("encryption")) from None
    return pyrage


def to_recipients(named: Sequence[str]) -> Cipher:
    """Each is an age or SSH public key, or a file of them."""
    age, recipients = _age(), []
    for each in named:
        if "AGE-SECRET-KEY-1" in each.upper():
            raise InvalidRequest("--encrypt-to takes a public key, and that is a secret one")
        if not each:
            raise InvalidRequest("--encrypt-to needs a public key, and it is empty")
        is_key = each.startswith(_RECIPIENTS) and not Path(each[:255]).exists()
        for line in [each.strip()] if is_key else _lines(Path(each)):
            try:
                kind = age.ssh if line.startswith("ssh-") else age.x25519
                recipients.append(kind.Recipient.from_str(line))
            except age.RecipientError:
                # The line is not repeated: it may be a private key.
                raise InvalidRequest(
                    f"{each[:80]} is not, or holds what is not, an age or SSH public key",
                    remedy="age-keygen -y FILE prints the public key of an identity",
                ) from None

    def encrypt(plain: IO[bytes], sealed: IO[bytes]) -> None:
        with _Output(sealed) as output:
            age.encrypt_io(plain, output, recipients)

    return encrypt


class _Output:
    """Raises a failed write's own error. The library wraps it, and drops that of its last write."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._error: OSError | None = None

    def write(self, data: bytes) -> int:
        try:
            return self._file.write(data)
        except OSError as error:
            self._error = error
            raise

    def flush(self) -> None:
        """That is left to the file's owner."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._error:
            raise self._error from None


def with_passphrase(ask: Callable[[], str]) -> Cipher:
    age, passphrase = _age(), ask()
    return lambda plain, sealed: sealed.write(age.passphrase.encrypt(_whole(plain), passphrase))


def is_encrypted(start: bytes) -> bool:
    return start.lstrip().startswith((_HEADER, _ARMOR))


@dataclass(frozen=True)
class Opener:
    """What a backup may be decrypted with."""

    identities: Sequence[Path]
    ask: Callable[[], str]

    def decrypt(self, sealed: BufferedReader, plain: IO[bytes]) -> None:
        age = _age()
        try:
            if sealed.peek(100).startswith(_HEADER + b"-> scrypt "):
                plain.write(age.passphrase.decrypt(_whole(sealed, _MAX_OVERHEAD), self.ask()))
            elif keys := [key for file in self.identities for key in _identities(file)]:
                with _Output(plain) as output:
                    age.decrypt_io(sealed, output, keys)
            else:
                raise InvalidRequest(f"{sealed.name} is encrypted", remedy="add --identity FILE")
        except (age.DecryptError, OSError) as error:
            raise InvalidRequest(
                f"{sealed.name} cannot be decrypted: {error}",
                remedy="check the key or the passphrase, and that the file is whole",
            ) from None


def _identities(path: Path) -> list[Any]:
    age, lines = _age(), _lines(path)
    try:
        if lines[0].startswith("-----BEGIN"):
            return [age.ssh.Identity.from_buffer("\n".join([*lines, ""]).encode())]
        return list(map(age.x25519.Identity.from_str, lines))
    except age.IdentityError:
        raise InvalidRequest(
            f"{path} is neither an age identity nor an SSH private key with no passphrase",
            remedy="for another kind of key, decrypt with age -d first",
        ) from None


def _lines(path: Path) -> list[str]:
    try:
        text = decode_text(read_limited(path))
    except UnicodeDecodeError:
        raise InvalidRequest(f"{path} is not text, so it holds no key") from None
    if not (lines := re.findall(r"^[ \t]*([^#\s].*?)[ \t]*$", text, re.MULTILINE)):
        raise InvalidRequest(f"{path} holds no key")
    return lines


def _whole(file: IO[bytes], overhead: int = 0) -> bytes:
    if os.fstat(file.fileno()).st_size > _MAX_WITH_PASSPHRASE + overhead:
        raise InvalidRequest("a backup with a passphrase can be at most 1 GiB", remedy="use a key")
    return file.read(_MAX_WITH_PASSPHRASE + overhead)
