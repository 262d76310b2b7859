"""What authority means, written down a second time. It imports nothing of oxios.

The product folds a token into one grant. This asks every link about every action instead. Paths
are tuples of names, time is in hours, and an answer is the `reason` that the kernel must give.
"""

from dataclasses import dataclass, field
from math import inf


@dataclass(eq=False)
class Link:
    terms: dict
    made: float
    revoked: bool = False
    calls: int = 0


@dataclass(frozen=True)
class Token:
    key: int
    links: tuple
    owner: bool = False
    genuine: bool = True

    def said(self, term):
        return [link.terms[term] for link in self.links if term in link.terms]


def under(path, roots):
    return any(path[: len(root)] == root for root in roots)


def holds(token, right, what):
    """A right must be in the first link, and in every other that speaks of its kind."""
    kind = "exec" if right == "exec" else "paths"
    if kind not in token.links[0].terms:
        return False
    if right == "exec":
        return all(what in modes for modes in token.said("exec"))
    return all(under(what, w if right == "write" else r + w) for r, w in token.said("paths"))


def permits(token, tool, path):
    if not all(tool in tools for tools in token.said("tools")):
        return False
    if not tool.startswith("files."):
        return holds(token, "exec", "argv")
    masks = token.said("hide") + (token.said("protect") if tool == "files.write" else [])
    return holds(token, tool[6:], path) and not any(under(path, mask) for mask in masks)


@dataclass
class World:
    now: float = 0
    # The end of each key. The last one is current.
    keys: list = field(default_factory=lambda: [inf])
    running: list = field(default_factory=list)

    def state(self, token):
        if self.keys[token.key] <= self.now:
            return "TOKEN_EXPIRED"
        if not token.genuine or token.said("nonsense"):
            return "INVALID_TOKEN"
        if any(link.revoked for link in token.links):
            return "TOKEN_REVOKED"
        ends = (link.made + link.terms.get("ttl", inf) for link in token.links)
        return "TOKEN_EXPIRED" if min(ends) <= self.now else "OK"

    def as_owner(self, token):
        state = self.state(token)
        return state if state != "OK" or token.owner else "PERMISSION_DENIED"

    def narrowed(self, token, terms):
        return Token(token.key, (*token.links, Link(terms, self.now)), genuine=token.genuine)

    def runs(self, link):
        return sum(link in token.links and self.state(token) == "OK" for token in self.running)

    def call(self, token, tool, path):
        if (state := self.state(token)) != "OK":
            return state
        if not permits(token, tool, path):
            return "PERMISSION_DENIED"
        if any(link.calls >= link.terms.get("calls", inf) for link in token.links):
            return "BUDGET_EXCEEDED"
        for link in token.links:
            link.calls += 1
        full = any(self.runs(link) >= link.terms.get("runs", inf) for link in token.links)
        if full and not tool.startswith("files."):
            return "BUDGET_EXCEEDED"
        if tool == "processes.start":
            self.running.append(token)
        return "OK"

    def revoke(self, token, target):
        if (state := self.state(token)) != "OK":
            return state
        if self.keys[target.key] <= self.now or self.state(target) == "INVALID_TOKEN":
            return "INVALID_REQUEST"
        if not token.owner and token.links[-1] not in target.links:
            return "PERMISSION_DENIED"
        target.links[-1].revoked = True
        return "OK"

    def rotate(self, token, grace):
        if (state := self.as_owner(token)) != "OK":
            return state
        if token.key != len(self.keys) - 1:
            return "PERMISSION_DENIED"
        self.keys = [*(min(end, self.now + grace) for end in self.keys), inf]
        return "OK"


def volumes(token, names):
    """Those of `names` that it holds: each must be under the volume of every link that has one."""
    if not token.links[0].terms.get("volume"):
        return set()
    return {
        name for name in names if all(top and under(name, [top]) for top in token.said("volume"))
    }


def files(token, right, paths, names):
    """(place, path) for all that it can reach, by narrowing too. The place is a volume, or None."""
    held = [path for path in paths if holds(token, right, path)]
    minted = token.links[0].terms.get("volume")
    inside = [path for path in held if minted and under(path, [("workspace",)])]
    on_host = {(None, path) for path in held if path not in inside}
    return on_host | {(name, path) for name in volumes(token, names) for path in inside}


def has_root(token):
    return "root" in token.links[0].terms and all(token.said("root"))


def host_covers(scope, host, port):
    name, _, only = scope.partition(":")
    wild = name[0] == "*" and host != "localhost" and host.endswith(name[1:])
    return (wild or name == host) and only in ("", str(port))


def may_request(lists, method, host, port, path):
    """Some rule in each link's list must allow it. `path` is a list of parts."""

    def allows(rule):
        *methods, rest = rule.replace(",", " ").split()
        place, *parts = rest.split("/")
        fits = method in (methods or [method]) and path[: len(parts)] == parts
        return fits and host_covers(place, host, port)

    return all(any(map(allows, rules)) for rules in lists)


def has_image(token, name):
    said = token.said("images")
    return "images" in token.links[0].terms and all({name, "*"} & {*names} for names in said)


def disk_limits(token, names):
    """For each link that sets one: the volumes that it covers, and the limit."""
    return [
        (volumes(Token(token.key, token.links[: n + 1]), names), link.terms["disk"])
        for n, link in enumerate(token.links)
        if "disk" in link.terms
    ]
