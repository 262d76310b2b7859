"""Hypothesis strategies over a small world, so that random links overlap often."""

from hypothesis import strategies as st

from oxios._shared.terms import restriction

NAMES = ("a", "b", "ab", "a-old", ".env")
HOSTS = ("a.test", "x.a.test", "y.x.a.test", "xa.test", "localhost", "127.0.0.1", "10.0.0.1")
SPACES = ("default", "default/a", "a", "a/b", "a/b/c", "a-old")
VOLUMES = ("t", "t/a", "t/a/b", "t/c", "t-old")
PORTS = ("80:80", "8080:80", "80:8080")
DEVICES = ("/dev/a/b", "/dev/a/c", "/dev/a0")
PATTERNS = ("./.env", ".env", "a*", "a/*", "**/b", "/w/a/b", "*/.env")

paths = st.lists(st.sampled_from(NAMES), max_size=3).map(lambda parts: "/".join(["/w", *parts]))
spelled_paths = paths | st.sampled_from(["a", ".", "..", "a/../b", "/", "/w//a/", "../w-old"])
host_scopes = st.builds(
    str.__add__,
    st.sampled_from([*HOSTS, "*", "*.a.test", "*.x.a.test", "*.test"]),
    st.sampled_from(["", ":80", ":443"]),
)
RULE_PATHS = ("", "/a", "/a/b", "/ab")
net_scopes = host_scopes | st.builds(
    "{}{}{}".format,
    st.sampled_from(["", "GET ", "POST ", "GET,POST ", "GET,HEAD "]),
    st.sampled_from(["a.test", "a.test:443", "x.a.test", "*.test"]),
    st.sampled_from(RULE_PATHS),
)
# PUT stands for every method that no rule names.
REQUESTS = [
    f"{method} {place}{path}"
    for method in ("GET", "HEAD", "POST", "PUT")
    for place in ("a.test:443", "a.test:80", "x.a.test:443")
    for path in RULE_PATHS
]


def _some(items):
    return st.lists(
        st.sampled_from(items) if isinstance(items, list | tuple) else items, max_size=3
    )


terms = st.fixed_dictionaries(
    {},
    optional={
        "workspace": paths,
        "read": _some(spelled_paths),
        "write": _some(spelled_paths),
        "toolchains": _some(paths),
        "hide": _some(PATTERNS),
        "protect": _some(PATTERNS),
        "exec": _some(["argv", "shell", "wasm"]),
        "commands": _some(["ls", "git", "x.wasm"]),
        "net": _some(net_scopes),
        "secrets": _some(st.builds("{}@{}".format, st.sampled_from("KL"), host_scopes)),
        "models": _some(["*", "p/*", "p/m", "q/m"]),
        "images": _some(["*", "py/*", "py/3", "debian"]),
        "root": st.booleans(),
        "gpu": st.booleans(),
        "record_changes": st.booleans(),
        "publish": _some(PORTS),
        "devices": _some(["/dev/a", *DEVICES]),
        "disk": st.integers(1, 4),
        "allow": _some(["memory:read", "memory:write", "cron:read"]),
        "spaces": _some([*SPACES, "*"]),
        "tools": _some(["exec.run", "processes.start"]),
        "certificates": _some([f"sha256:{digit * 64}" for digit in "abc"]),
        "ttl": st.integers(1, 100),
        "memory": st.integers(1, 1 << 33),
        "timeout": st.integers(1, 100),
    },
)
links = terms.map(lambda chosen: restriction(chosen, now=0))
first_links = terms.map(lambda chosen: restriction({**chosen, "workspace": "/w"}, now=0))
chains = st.builds(lambda first, rest: [first, *rest], first_links, st.lists(links, max_size=3))

# Where /workspace may mean a volume. Each is a link's terms.
VOLUME_PATHS = ("/workspace", "/workspace/a", "/workspace-old", "/w")
volume_terms = st.fixed_dictionaries(
    {},
    optional={
        "volume": st.sampled_from([*VOLUMES, ""]),
        "read": _some(VOLUME_PATHS),
        "write": _some(VOLUME_PATHS),
        "images": _some(["*", "debian", "alpine"]),
        "root": st.booleans(),
        "disk": st.integers(1, 4),
    },
)
_minted = st.sampled_from([{"volume": "t", "write": ["/workspace", "/w"], "root": True}, {}])
volume_chains = st.builds(
    lambda usual, first, rest: [usual | first, *rest],
    _minted,
    volume_terms,
    st.lists(volume_terms, max_size=3),
)
