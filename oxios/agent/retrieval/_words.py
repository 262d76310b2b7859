"""Text to index terms, with no guess at its language.

A word gives its English stem, and that stem's first letters. The second is a crude stem for any
language that inflects at the end: "tradução" and "traduzir" share it. Scripts that put no space
between a word and its particles give pairs of characters.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

import Stemmer

_PREFIX = 5
_HANGUL = "\uac00-\ud7a3"
_HAN = "\u3400-\u9fff"
# With Thai and kana.
_UNSPACED = f"\u0e00-\u0e7f\u3040-\u30ff{_HAN}{_HANGUL}"
# Python does not count Indic vowel signs as letters.
_RUN = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])+)")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ACCENT = re.compile("[\u0300-\u036f]")
_FUNCTION_WORDS = """
    a an the this that these those some any each every all both either neither other such
    i me my mine we us our ours you your yours he him his she her it its they them their
    myself yourself itself who whom whose which what when where why how there here
    am is are was were be been being do does did have has had having
    can could may might must shall should will would please
    and or but nor if so than then because while as also just very too not no
    of in on at to for from by with about into onto over under through between up out
    s t d m ll re ve don
    o um uma uns umas de da das dos em na nas nos ao aos por para pelo pela com e ou que se
    eu meu minha seu sua este esta esse essa como el la los las un una del en con y
"""
_STOP = frozenset(_FUNCTION_WORDS.split())


def spaced(text: str) -> str:
    """Identifiers as the words that they are made of: `readFile` and `read_file` as two."""
    return _HUMP.sub(" ", text).replace("_", " ")


def content_words(text: str) -> list[str]:
    """Each once, in order."""
    words = re.findall(r"[^\W_]+", spaced(text).lower())
    return [word for word in dict.fromkeys(words) if word not in _STOP]


def terms(text: str) -> Iterator[str]:
    for unspaced, word in _RUN.findall(unicodedata.normalize("NFKC", text)):
        yield from _pairs(unspaced) if unspaced else _stems(word)


def _pairs(run: str) -> Iterator[str]:
    yield from (run[at : at + 2] for at in range(len(run) - 1))
    # Words of one character: any Han character, or a Korean noun before its particle.
    yield from re.findall(f"^.|[{_HAN}]", run)


@lru_cache(maxsize=1 << 16)
def _stems(word: str) -> tuple[str, ...]:
    parts = _HUMP.split(word)
    # "GitHub" is found as "github" too.
    spellings = parts if len(parts) == 1 else [word, *parts]
    plain = (_ACCENT.sub("", unicodedata.normalize("NFD", part.casefold())) for part in spellings)
    # A stemmer must not be shared between threads, and a new one is cheap.
    stems = Stemmer.Stemmer("english", 0).stemWords([part for part in plain if part not in _STOP])
    return tuple(term for stem in stems for term in (stem, f"{stem[:_PREFIX]}*"))
