"""A path and a pattern, on two lines, through everything that reads either."""

import os
import tempfile
from contextlib import suppress

from oxios._shared.scopes import normal_path
from oxios_policies.patterns import Pattern, bind, components, within
from oxios_sandbox.errors import BadInput, PathRefused
from oxios_sandbox.files import names
from oxios_sandbox.files.expression import Expression
from oxios_sandbox.files.globs import Globs, IgnoreFile
from oxios_sandbox.paths import Files
from oxios_sandbox.spec import View

SEEDS = [
    b"a/../in/b\n**/[a-c]*.pem",
    b"/link/\\xff/\xc3\xa9\n./a/{b,c}/",
    b"out/x\n!/a/?",
    b"loop\n(?i:^a\\b[[:alpha:]]{1,2})\\x41\\Qz\\E$",
]
WORDS = ["../", "//", "**", "[!", "\\x80", "\\x5c", "{a,b}", ".env", "\\p{L}", "(?P<n>", "e\u0301"]

_folder = tempfile.TemporaryDirectory()
_root = os.path.realpath(_folder.name)
os.makedirs(f"{_root}/a/b")
for _name, _target in {"in": "a", "out": "..", "loop": "loop", "env": ".env"}.items():
    os.symlink(_target, f"{_root}/{_name}")
_files = Files(
    View(_root, write=(_root,), hide=(Pattern(f"{_root}/.env"),), aliases=(("/link", _root),))
)


def check(data):
    raw_path, _, raw_pattern = data.partition(b"\n")
    # Protobuf lets only UTF-8 through. Names on disk can be any bytes.
    path, pattern = raw_path.decode(errors="replace"), raw_pattern.decode(errors="replace")
    on_disk = os.fsdecode(raw_path)
    assert names.unescape(names.escape(on_disk)) == on_disk

    with suppress(BadInput, PathRefused):
        real = names.locate(_files, path)
        assert within(real, _root) and not within(real, f"{_root}/.env")
        assert real == os.path.realpath(real)

    normal, patterns = "/w", []
    with suppress(ValueError):
        normal = normal_path(path, "/w", {"/link": "/w", "/top": "/"})
    assert normal == "/" + "/".join(components(normal)) and ".." not in components(normal)
    with suppress(ValueError):
        patterns = bind(pattern, "/w", ["/w"])
    for each in patterns:
        assert each.base == "/" + "/".join(components(each.base))
        assert each.covers(f"{normal.rstrip('/')}/below") or not each.covers(normal)

    with suppress(BadInput):
        Globs([pattern]).includes(on_disk, folder=False)
    with suppress(BadInput):
        IgnoreFile("/w", raw_pattern).verdict(f"/w/{on_disk}", folder=False)
    with suppress(BadInput):
        expression = Expression(pattern)
        expression.find(path.encode())
        expression.for_ripgrep()
