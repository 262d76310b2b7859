"""Chooses the machine's steps at random. The weights keep the costly ones rare.

Hypothesis cannot weigh its rules, and in a long run most of its walks repeat a few of them.
"""

import random
from collections import deque

from model.machine import (
    FILES,
    FOLDERS,
    IMAGES,
    PORTS,
    RULES,
    SECRETS,
    TOOLS,
    VOLUME,
    VOLUMES,
    basics,
    everything,
)
from model.resources import PATHS

KINDS = ["paths", "exec", "tools", "hide", "protect", "calls", "runs", "ttl"]
KINDS += ["net", "secrets", "volume", "images", "root"]
WEIGHTS = {"mint": 25, "narrow": 30, "narrow_by_hand": 70, "call": 70, "spend": 35, "run": 12}
WEIGHTS |= {"revoke": 18, "expire": 8, "rotate": 5, "tenants": 8, "start": 8}
WEIGHTS |= {"requests": 0.9, "fetches": 0.35, "snapshots": 1}


class Walker:
    def __init__(self, machine, seed):
        self.machine, self.seed, self.chance = machine, seed, random.Random(seed)
        self.one, self.taken = self.chance.choice, deque(maxlen=40)

    def walk(self, length):
        try:
            self.do("begin", self.terms())
            self.until(length // 2)
            self.do("restart")
            self.until(length)
        except BaseException:
            print(f"\nSOAK_SEED={self.seed} ended with:", *self.taken, sep="\n  ")
            raise

    def until(self, steps):
        while self.machine.steps < steps:
            (name,) = self.chance.choices(list(WEIGHTS), list(WEIGHTS.values()))
            getattr(self, name)()

    def do(self, step, *arguments):
        self.taken.append((step, *arguments))
        getattr(self.machine, step)(*arguments)

    def some(self, items, most=2):
        return self.chance.sample(items, self.one([0, *range(1, most + 1), most]))

    def recent(self):
        """Counted from the newest token, since most of the old ones have ended."""
        return self.one([0, 0, 0, 1, 1, 2, 3, 5, 8])

    def flip(self):
        return self.one([True, False])

    def terms(self, kinds=KINDS, most=3):
        some, one, left_out = self.some, self.one, self.some(TOOLS)
        values = {
            "paths": (some([*FOLDERS, VOLUME]), some([*FOLDERS, VOLUME])),
            "exec": some(["argv", "shell"]),
            "tools": [tool for tool in TOOLS if tool not in left_out],
            "hide": some(FOLDERS[1:] + FILES, 1),
            "protect": some(FOLDERS[1:] + FILES, 1),
            "calls": one([6, 12, 3, 0]),
            "runs": one([1, 2, 0]),
            # On the half hour, so that the time that steps really take decides nothing.
            "ttl": one([0.5, 1.5, 3.5]),
            "net": some(RULES, 3),
            "secrets": some(SECRETS),
            "volume": one([*VOLUMES, ()]),
            "images": some([*IMAGES, "*"]),
            "root": self.flip(),
        }
        return {kind: values[kind] for kind in some(kinds, min(most, len(kinds)))}

    def mint(self):
        base = self.one([everything, everything, basics, basics, {}])
        self.do("mint", self.one([0] * 6 + [1, 2]), base | self.terms())

    def narrow(self):
        self.do("narrow", self.recent(), self.terms(["paths", "exec", "calls", "root", "images"]))

    def narrow_by_hand(self):
        self.do("narrow_by_hand", self.recent(), self.terms(), self.chance.randrange(-25, 25))

    def call(self):
        self.do("call", self.recent(), self.one(FILES))

    def spend(self):
        self.do("spend", self.recent())

    def run(self):
        self.do("run", self.recent(), self.flip())

    def revoke(self):
        self.do("revoke", self.one([None, self.recent()]), self.recent())

    def expire(self):
        self.do("expire", self.recent())

    def rotate(self):
        self.do("rotate", self.one([0, 0, 0, 1, 2]), self.one([2.5, 0.5, 0]))

    def start(self):
        self.do("start", self.recent(), self.one(["", *IMAGES]), self.flip())

    def family(self, kinds, size):
        """Yields each time that a new tree has one more token, which may ask for more."""
        self.do("mint", 0, everything | self.terms(kinds, 1))
        for count in range(1, size + 1):
            yield count
            self.do("narrow_by_hand", self.chance.randrange(count), self.terms(kinds, 2), 0)

    def tenants(self):
        for _ in self.family(self.one([["volume"], ["volume"], ["volume", "paths"]]), 2):
            self.do("use_volume", self.one([0, 0, self.recent()]))
        self.do("delete_volume", self.one([0, 1, 2, 3]), self.one([*self.machine.notes] or [()]))

    def requests(self):
        """Several, since a tree's first one starts its proxy."""
        for _ in self.family(["net", "secrets"], 4):
            self.do("request", 0)

    def fetches(self):
        list(self.family(["net", "secrets"], 1))
        self.do("fetch", self.recent(), self.one(PORTS), self.one(PATHS))

    def snapshots(self):
        list(self.family(["images"], 2))
        self.do("snapshot", self.one([0, 1, 2, 2]), self.one(["", *IMAGES]), self.flip())
        for _ in range(5 if self.machine.snapshots else 0):
            if self.chance.random() < 0.1:
                self.one([self.revoke, self.rotate])()
            elif self.flip():
                self.do("narrow_by_hand", self.one([0, 1, 2]), self.terms(["images", "ttl"], 1), 0)
            self.do("fork", self.one([0, 1, 2, 3]), self.one([0, 0, 0, 1]))
            if self.chance.random() < 0.2:
                self.do("delete_snapshot", self.one([0, 1, 2, 3]))
