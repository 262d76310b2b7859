"""Finds many pieces of text at once, in time that grows with the sum of sizes, not the product."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from oxios_sandbox.files.stop import Stop, check

# For fewer pieces than this, a search for each is quicker than one pass for all.
_FEW = 32
# An automaton takes some 60 bytes for each character, so many pieces are sought in batches.
_BATCH_CHARACTERS = 1 << 19


def only_places(text: str, pieces: Iterable[str], stopped: Stop) -> dict[str, int]:
    """The one place of each piece. Leaves out those that are missing, or better sought alone.

    Raises Repeated at the first piece that has a second place.
    """
    places: dict[str, int] = {}
    for batch in _batches(dict.fromkeys(filter(None, pieces))):
        check(stopped)
        if len(batch) < _FEW:
            continue
        import ahocorasick

        automaton, found = ahocorasick.Automaton(), {}
        for piece in batch:
            automaton.add_word(piece, piece)
        automaton.make_automaton()
        for end, piece in automaton.iter(text):
            if piece in found:
                raise Repeated(piece)
            found[piece] = end + 1 - len(piece)
        places |= found
    return places


class Repeated(Exception):
    def __init__(self, piece: str) -> None:
        self.piece = piece


def _batches(pieces: Iterable[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    room = _BATCH_CHARACTERS
    for piece in sorted(pieces, key=len):
        if (room := room - len(piece)) < 0:
            yield batch
            batch, room = [], _BATCH_CHARACTERS - len(piece)
        batch.append(piece)
    yield batch
