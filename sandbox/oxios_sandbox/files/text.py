"""Tells how a file's bytes spell its text."""

from __future__ import annotations

import codecs
import encodings
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from encodings.aliases import aliases
from functools import cache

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
# What a guess chooses from. In each, an ASCII character is its own byte, as ripgrep needs.
_LEGACY = (
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "koi8-r"),
    *("cp932", "euc_jis_2004", "gb18030", "big5hkscs", "cp949"),
)
_GUESS_BYTES = 16 << 10
# Lone accents and Windows' quotes and dashes are too little to go by: chardet takes café for Greek.
_BEYOND_ACCENTS = re.compile(rb"[\x81-\x84\x86-\x90\x98\x9a-\x9f]|[\x80-\xff][\xa0-\xff]")
# Common names that some versions of Python lack.
_LABELS = {"windows_31j": "cp932", "windows_874": "cp874", "utf_8_bom": "utf_8_sig"}
_SURROGATE = re.compile("[\ud800-\udfff]")

# Where a piece of text starts and ends, and what takes its place.
Span = tuple[int, int, str]


@dataclass(frozen=True)
class Encoding:
    name: str = "utf-8"
    bom: bytes = b""
    guessed: bool = False

    @property
    def _lossless(self) -> str:
        wide = self.name.startswith(("utf-16", "utf-32"))
        return "surrogatepass" if wide else "surrogateescape"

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
            way = "to convert the file to UTF-8, write all of it with verbatim set"
            raise BadInput(
                f"{path} is in {self.name}, which has no {text[error.start]!r}",
                f"that encoding is a guess, so set encoding if it is wrong; {way}"
                if self.guessed
                else way,
            ) from None

    def replace(self, data: bytes, before: str, spans: Sequence[Span], path: str) -> bytes:
        """`data`, whose text is `before`, with only the bytes of the ordered `spans` changed."""
        after = replaced(before, spans)
        if self.name.startswith("utf-"):
            return self.bom + self.encode(after, path)
        if self.encode(before, path) == data:
            result = self.encode(after, path)
        else:
            # Such as cp932, which has two spellings of some characters, and would change them.
            pieces, done, at = [], 0, 0
            for start, end, new in spans:
                kept = len(self.encode(before[done:start], path))
                pieces += [data[at : at + kept], self.encode(new, path)]
                done, at = end, at + kept + len(self.encode(before[start:end], path))
            result = b"".join([*pieces, data[at:]])
        if self.decode(result, path) != after:
            raise BadInput(
                f"{path} would not read back as edited in {self.name}",
                "set encoding if that is not the file's, or write all of it with verbatim set",
            )
        return result

    def decoder(self) -> codecs.IncrementalDecoder:
        """Decodes for display: a stray byte becomes the replacement mark."""
        return codecs.getincrementaldecoder(self.name)("replace")

    @property
    def warning(self) -> str:
        if not self.guessed:
            return ""
        return (
            f"the file is not valid UTF-8, and {self.name} is a guess;"
            " if the text looks wrong, set encoding"
        )


def replaced(text: str, spans: Sequence[Span]) -> str:
    pieces, done = [], 0
    for start, end, new in spans:
        pieces += [text[done:start], new]
        done = end
    return "".join([*pieces, text[done:]])


def marked(head: bytes) -> Encoding | None:
    for bom, name in _MARKS:
        if head.startswith(bom):
            return Encoding(name, bom)
    return None


def named(name: str) -> Encoding | None:
    """The encoding that a caller names, if any. Its mark is the one that a new file would get."""
    if not name:
        return None
    # Python remembers every name that it fails to find, so it is asked only for those it has.
    module = encodings.normalize_encoding(name[:40].lower())
    module = aliases.get(module) or _LABELS.get(module, module)
    if module not in _codecs():
        raise BadInput(
            f"{name[:40]!r} is not an encoding", "name one such as utf-8, cp1252, shift_jis or gbk"
        )
    return marked("".encode(module)) or Encoding(module.replace("_", "-"))


@cache
def _codecs() -> set[str]:
    unlisted = {"cp737", "cp874", "koi8_u", "utf_8_sig"}
    listed = {name for name in aliases.values() if not name.endswith("_codec")}
    return (listed | unlisted) - {"mbcs", "rot_13", "utf_7"}


def load_codecs() -> None:
    """For a process that will be unable to import them."""
    for name in _codecs():
        with suppress(LookupError):
            codecs.lookup(name)


def guess(sample: bytes) -> Encoding:
    """For bytes with no mark. A sample as long as CHUNK is taken for part of a file."""
    if sample.isascii():
        return Encoding()
    text, used = codecs.utf_8_decode(sample, "ignore", len(sample) < CHUNK)
    stray = used - len(text.encode())
    # A stray byte among UTF-8's own characters, as logs have, must not spoil them all.
    if not stray or stray <= len(text) - len(text.encode("ascii", "ignore")):
        return Encoding(guessed=stray > 0)
    name = _detected(sample) if _BEYOND_ACCENTS.search(sample) else "cp1252"
    # Of two names for the same text, the one that callers have always been given.
    same = len(sample) < CHUNK and sample.decode(name, "replace") == sample.decode("latin-1")
    return Encoding("latin-1" if same else name, guessed=True)


def _detected(sample: bytes) -> str:
    import chardet

    # Lines of plain ASCII, and repeats, would drown the few lines that tell.
    telling = dict.fromkeys(line for line in sample.splitlines(True) if not line.isascii())
    found = chardet.detect(
        b"".join(telling), max_bytes=_GUESS_BYTES, include_encodings=_LEGACY, compat_names=False
    )
    return (found["encoding"] or "cp1252").replace("_", "-")


def sniff(fd: int, given: Encoding | None = None) -> Encoding | None:
    """The encoding of an open file, or None if it is binary. Leaves its position alone.

    As in browsers, a byte order mark counts for more than the `given` encoding.
    """
    head = os.pread(fd, BINARY_BYTES, 0)
    if encoding := marked(head):
        return encoding
    if given:
        encoding = Encoding(given.name)
        return None if "\0" in encoding.decoder().decode(head) else encoding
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
    if text.isascii():
        return text
    # In steps, since no other thread runs during a search.
    steps = (text[at : at + CHUNK] for at in range(0, len(text), CHUNK))
    return "".join(_SURROGATE.sub("\ufffd", step) for step in steps)
