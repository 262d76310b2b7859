"""A request's path: its one spelling, and whether a server might read it as another. Pure."""

from __future__ import annotations

import re
import string
import unicodedata
from urllib.parse import unquote

_UNRESERVED = frozenset(string.ascii_letters + string.digits + "._~-")
_TO_SPELL = re.compile(r"%([0-9A-Fa-f]{2})|[^A-Za-z0-9._~!$&'()*+,;=:@/-]")
_NPM_SCOPE = re.compile(r"(?<=/)(?:@|%40)([A-Za-z0-9._~-]+)%2F(?!@|%40)")
# Each server in a chain may decode once more.
_MOST_DECODINGS = 4
# Windows ignores spaces after a name, and a form's decoder reads + as one.
_DOTS = re.compile(r"[ +]*\.[. +]*")


def normal(path: str) -> str:
    """As a rule's path is spelled. `path` has one character for each byte."""

    def spelled(found: re.Match[str]) -> str:
        character = chr(int(found[1], 16)) if found[1] else found[0]
        return character if character in _UNRESERVED else f"%{ord(character):02X}"

    return _NPM_SCOPE.sub(r"@\1/", _TO_SPELL.sub(spelled, path))


def beneath(path: str, prefix: str) -> str | None:
    """`path` with its start spelled as `prefix` is, or None if it is not beneath that.

    A server that decodes nothing then sees the prefix too. The rest stays as the guest wrote it.
    """
    if not f"{normal(path)}/".startswith(f"{prefix}/"):
        return None
    parts = path.split("/", prefix.count("/") + 1)
    heads = ("/".join(parts[:count]) for count in range(1, len(parts) + 1))
    head = next(head for head in heads if len(normal(head)) >= len(prefix))
    return normal(head) + path[len(head) :]


def ambiguity(path: str) -> str:
    """What might lead a server out of the folder that it seems to be in, if anything."""
    if re.search("#|%(?![0-9A-Fa-f]{2})", path):
        return "a # or a malformed escape"
    for _ in range(_MOST_DECODINGS):
        try:
            decoded = unicodedata.normalize("NFKC", unquote(path, errors="strict"))
        except UnicodeError:
            return "an escape that is not UTF-8"
        if found := _plain_ambiguity(decoded):
            return found
        if decoded == path:
            return ""
        path = decoded
    return "too many layers of escapes"


def _plain_ambiguity(path: str) -> str:
    if "\\" in path:
        return "a backslash"
    if re.search("[\x00-\x1f\x7f-\x9f]|%[uU][0-9A-Fa-f]{4}", path):
        return "a control character or a %u escape"
    if not path.isascii():
        # Some file systems skip what is invisible.
        path = "".join(each for each in path if unicodedata.category(each) != "Cf")
    if re.search("/(;[^/]*)?/", path):
        return "an empty part"
    if any(_DOTS.fullmatch(re.split("[;?#:]", part, maxsplit=1)[0]) for part in path.split("/")):
        return "a . or .. part"
    return ""
