"""An image's index, manifest and configuration, on three lines, in each form that a file can have.

$M, $C and $L stand for the digests of the manifest, the configuration and a layer.
"""

import hashlib
import tempfile
from contextlib import suppress
from pathlib import Path

from tars import fenced, tar_of

from oxios.errors import InvalidRequest, NotFound
from oxios_server.domains.images import names, replies
from oxios_server.domains.images.helper.files import Files

_CONFIG = (
    b'{"os":"linux","rootfs":{"diff_ids":["sha256:$L"]},"config":{"Env":["A=b"],"WorkingDir":"/w"}}'
)
_MANIFEST = b'{"config":{"digest":"sha256:$C","size":1},"layers":[{"digest":"sha256:$L","size":5}]}'
SEEDS = [
    b'{"manifests":[{"digest":"sha256:$M","size":1,"platform":{"os":"linux","variant":"v"},'
    b'"annotations":{"org.opencontainers.image.ref.name":"a"}}]}\n%b\n%b' % (_MANIFEST, _CONFIG),
    b'[{"Config":"blobs/sha256/$C","Layers":["link"],"RepoTags":["a:1"]}]\n\n' + _CONFIG,
    b"registry.test:5000/a/b:tag@sha256:$L",
]
WORDS = ["$M", "$C", "$L", "sha256:", "../canary", "null", "[]", "{}", '""', "\\u0000", "\\ud800"]
WORDS += ['"manifests":', '"architecture":', "9" * 30, "-1", "localhost", "[::1]"]

_folder = tempfile.TemporaryDirectory()
_top = Path(_folder.name).resolve()
(_top / "canary").write_text("canary")
(_layout := _top / "source/layout").joinpath("blobs/sha256").mkdir(parents=True)


def _hex(data):
    return hashlib.sha256(data).hexdigest().encode()


def _read(source, config):
    with suppress(InvalidRequest, NotFound), fenced(_top / "source", _top / "none"):
        files = Files(str(source), "", "", None)
        image = files.describe()
        described = replies.checked(replies.Described, image)
        for layer in image["layers"]:
            assert b"".join(files.chunks(layer["blob"])) != b"canary"
        # An archive with no valid manifest is a root, which has no settings.
        if described.env or described.working_dir:
            assert described.digest[7:].encode() in config


def check(data):
    parts, blobs = [*data.split(b"\n", 2), b"", b""][:3], {}
    marks = {}
    for mark, text in zip((b"$L", b"$C", b"$M", b"$I"), (b"layer", *parts[::-1]), strict=True):
        for earlier, digest in marks.items():
            text = text.replace(earlier, digest)
        marks[mark] = _hex(text)
        blobs[b"blobs/sha256/" + marks[mark]] = text
    with suppress(InvalidRequest):
        found = names.reference(text.decode(errors="replace"), "registry.test")
        assert names.reference(str(found), "other.test") == found
    link = (b"2", b"link", b"blobs/sha256/" + marks[b"$L"], b"")
    for top in ({b"oci-layout": b"", b"index.json": text}, {b"manifest.json": text}):
        files = [(b"0", name, b"", content) for name, content in (blobs | top).items()]
        (archive := _top / "source/archive").write_bytes(tar_of([*files, link]))
        _read(archive, marks.values())
    files = {_layout / n.decode(): c for n, c in (blobs | {b"index.json": text}).items()}
    try:
        for path, content in files.items():
            path.write_bytes(content)
        _read(_layout, marks.values())
    finally:
        for path in files:
            path.unlink()
