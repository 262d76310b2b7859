"""Tells how a file's bytes spell its text."""

from __future__ import annotations

import codecs
import os
import re
from dataclasses import dataclass

from oxios_sandbox.errors import BadInput

CHUNK = 1 << 20
# A file that is plain ASCII this far is taken for UTF-8.
SNIFF_BYTES = 32 << 20
# As in git: a NUL this early means binary.
BINARY_BYTES = 8000

# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Encoding:
    name: str = "utf-8"
    bom: bytes = b""

    @property
    def _lossless(self) -> str:
        return "surrogateescape" if self.name == "utf-8" else "surrogatepass"

    def decode(self, data: bytes, path: str) -> str:
        """The text of a whole file. Stray bytes become surrogates, which `encode` restores."""
        try:
            return data[len(self.bom) :].decode(self.name, self._lossless)
        except UnicodeDecodeError as error:
            raise BadInput(f"{path} is not valid {self.name}: {error.reason}") from None

    def encode(self, text: str, path: str) -> bytes:
        try:
            return text.encode(self.name, self._lossless)
        except UnicodeEncodeError as error:
            raise BadInput(
                f"{path} is in {self.name}, which has no {text[error.start]!r}",
                "to convert the file to UTF-8, write all of it with verbatim set",
            ) from None

    def decoder(self) -> codecs.IncrementalDecoder:
        """Decodes for display: a stray byte becomes the replacement mark."""
        return codecs.getincrementaldecoder(self.name)("replace")


def marked(head: bytes) -> Encoding | None:
    for bom, name in _MARKS:
        if head.startswith(bom):
            return Encoding(name, bom)
    return None


def guess(sample: bytes) -> Encoding:
    """UTF-8, unless stray bytes outnumber the characters that UTF-8 would explain."""
    if sample.isascii():
        return Encoding()
    whole = codecs.utf_8_decode(sample, "ignore", True)[0]
    stray = len(sample) - len(whole.encode())
    explained = len(whole) - len(whole.encode("ascii", "ignore"))
    return Encoding("latin-1" if stray > explained else "utf-8")


def sniff(fd: int) -> Encoding | None:
    """The encoding of an open file, or None if it is binary. Leaves its position alone."""
    head = os.pread(fd, BINARY_BYTES, 0)
    if encoding := marked(head):
        return encoding
    if b"\0" in head:
        return None
    if len(head) < BINARY_BYTES:
        return guess(head)
    for at in range(0, SNIFF_BYTES, CHUNK):
        chunk = os.pread(fd, CHUNK, at)
        if not chunk.isascii():
            # The extra bytes complete a character that the chunk cut.
            return guess(chunk + os.pread(fd, 3, at + len(chunk)))
        if len(chunk) < CHUNK:
            break
    return Encoding()


def displayable(text: str) -> str:
    return _SURROGATE.sub("\ufffd", text)
