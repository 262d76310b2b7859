"""The root keys, as `keys.json` holds them."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass

from oxios.errors import Unavailable
from oxios_server.core.home import StateLost


@dataclass(frozen=True, repr=False)
class Ring:
    current: str
    secrets: Mapping[str, bytes]
    # Of every older key. A name stays after its secret is erased, for the sake of the error.
    ends: Mapping[str, float]

    @property
    def names(self) -> tuple[str, ...]:
        """Of every key that there has been, the current one first."""
        return tuple(dict.fromkeys([self.current, *self.secrets, *self.ends]))

    def end_of(self, key: str) -> float:
        # Once its secret is erased, setting the clock back does not revive a key.
        return self.ends.get(key, math.inf) if key in self.secrets else 0

    def turned(self, now: float, grace: float) -> Ring:
        name, old = os.urandom(8).hex(), {*self.secrets, *self.ends}
        ends = {key: min(self.ends.get(key, math.inf), now + grace) for key in old}
        kept = {key: secret for key, secret in self.secrets.items() if ends[key] > now}
        return Ring(name, {**kept, name: os.urandom(32)}, ends)

    def encode(self) -> bytes:
        keys = {name: secret.hex() for name, secret in self.secrets.items()}
        # Version 2 adds `ends`, which a reader of version 1 must not pass over.
        stored = {"version": 2, "current": self.current, "keys": keys, "ends": self.ends}
        return json.dumps(stored).encode()

    @classmethod
    def decode(cls, data: bytes, source: object) -> Ring:
        try:
            stored = json.loads(data)
            if stored["version"] not in (1, 2):
                raise Unavailable(f"{source} has a newer format", remedy="upgrade oxios")
            secrets = {name: bytes.fromhex(key) for name, key in stored["keys"].items()}
            ends = {name: float(end) for name, end in stored.get("ends", {}).items()}
            ring = cls(stored["current"], secrets, ends)
            sound = all(0 <= end < 1e11 for end in ends.values()) and ring.current not in ends
            if len(secrets[ring.current]) < 32 or not sound:
                raise ValueError
        except (ValueError, KeyError, TypeError, AttributeError):
            raise StateLost(f"{source} is damaged") from None
        return ring


NO_KEYS = Ring("", {}, {})
