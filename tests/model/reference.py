"""What authority means, written down a second time. It imports nothing of oxios.

The product folds a token into one grant. This asks every link about every action instead. Paths
are tuples of names, time is in hours, and an answer is the `reason` that the kernel must give.
"""

from dataclasses import dataclass, field
from math import inf

VOLUME = ("workspace",)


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


@dataclass
class Snapshot:
    token: Token
    image: str
    private: bool
    deleted: bool = False


def under(path, roots):
    return any(path[: len(root)] == root for root in roots)


def holds(token, right, what):
    """A right must be in the first link, and in every other that speaks of its kind."""
    kind = "exec" if right == "exec" else "paths"
    if kind not in token.links[0].terms:
        return False
    if right == "exec":
        return all(what in modes for modes in token.said("exec"))
    if under(what, [VOLUME]) and token.links[0].terms.get("volume") and not volume_of(token):
        return False
    return all(under(what, w if right == "write" else r + w) for r, w in token.said("paths"))


def permits(token, tool, path):
    if not all(tool in tools for tools in token.said("tools")):
        return False
    if tool == "web.fetch":
        return "allow" in token.links[0].terms and all(token.said("allow"))
    if tool == "volumes.delete":
        return bool(volume_of(token)) and holds(token, "write", VOLUME)
    if tool.startswith(("sandboxes.", "snapshots.")):
        return holds(token, "exec", "argv") or holds(token, "exec", "shell")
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

    def call(self, token, tool, path=(), image="", root=False):
        if (state := self.state(token)) != "OK":
            return state
        if not permits(token, tool, path) or (root and not has_root(token)):
            return "PERMISSION_DENIED"
        if image and not has_image(token, image):
            return "PERMISSION_DENIED"
        if any(link.calls >= link.terms.get("calls", inf) for link in token.links):
            return "BUDGET_EXCEEDED"
        for link in token.links:
            link.calls += 1
        full = any(self.runs(link) >= link.terms.get("runs", inf) for link in token.links)
        if full and tool in ("exec.run", "processes.start"):
            return "BUDGET_EXCEEDED"
        if tool == "processes.start":
            self.running.append(token)
        return "OK"

    def delete_volume(self, token, name):
        answer = self.call(token, "volumes.delete")
        return answer if answer != "OK" or volumes(token, [name]) else "PERMISSION_DENIED"

    def find(self, token, tool, snapshot, shared):
        """It ends with its token. Tokens above that reach it, and if `shared` those below."""
        if (answer := self.call(token, tool)) != "OK":
            return answer
        above, below = (
            token.links[-1] in snapshot.token.links,
            snapshot.token.links[-1] in token.links,
        )
        there = not snapshot.deleted and self.state(snapshot.token) == "OK"
        return "OK" if there and (above or (shared and below)) else "NOT_FOUND"

    def fork(self, token, snapshot):
        answer = self.find(token, "sandboxes.create", snapshot, not snapshot.private)
        lacks = snapshot.image and not has_image(token, snapshot.image)
        return "PERMISSION_DENIED" if answer == "OK" and lacks else answer

    def delete_snapshot(self, token, snapshot):
        answer = self.find(token, "snapshots.delete", snapshot, shared=False)
        snapshot.deleted |= answer == "OK"
        return answer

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


def volume_of(token):
    """The one that it has at /workspace, if any."""
    return min(volumes(token, token.said("volume")), key=len, default=None)


def files(token, right, paths, names):
    """(place, path) for all that it can reach, by narrowing too. The place is a volume, or None."""
    held = [path for path in paths if holds(token, right, path)]
    minted = token.links[0].terms.get("volume")
    inside = [path for path in held if minted and under(path, [VOLUME])]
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


def may_send(token, method, port, path):
    lists = token.said("net")
    return "net" in token.links[0].terms and may_request(lists, method, "localhost", port, path)


def has_secret(token, port):
    said = token.said("secrets")
    return "secrets" in token.links[0].terms and all(f"KEY@localhost:{port}" in s for s in said)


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
