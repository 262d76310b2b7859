import gzip
import hashlib
import itertools
import json
import os
from pathlib import Path

import pytest

from harness import Server

_numbers = itertools.count()


class Store:
    """A kernel with storage of its own, and ways to look into that."""

    def __init__(self, server, folder):
        self.server, self.owner, self.folder = server, server.owner, folder
        self.path = server.seen_home / "storage/layers/v1"

    def file(self, data):
        path = self.folder / f"source-{next(_numbers)}"
        path.write_bytes(data)
        return path

    def load(self, source, name="it", **options):
        source = self.file(source) if isinstance(source, bytes) else source
        return list(self.owner.images.load(source=str(source), name=name, **options))

    def layout(self, *layers, config=None, **settings):
        """An OCI layout of these tars, the lowest first."""
        folder = self.folder / f"layout-{next(_numbers)}"
        (folder / "blobs/sha256").mkdir(parents=True)

        def blob(data):
            data = data if isinstance(data, bytes) else json.dumps(data).encode()
            (folder / "blobs/sha256" / digest(data)[7:]).write_bytes(data)
            return {"digest": digest(data), "size": len(data)}

        diff_ids = [*map(digest, layers)]
        config = {"rootfs": {"diff_ids": diff_ids}, "config": settings, **(config or {})}
        blobs = [blob(gzip.compress(layer, 1)) for layer in layers]
        manifest = blob({"config": blob(config), "layers": blobs})
        (folder / "index.json").write_text(json.dumps({"manifests": [manifest]}))
        return folder

    def roots(self, name="it"):
        """An image's layers on disk, the topmost first."""
        record = self.path / "images" / f"{hashlib.sha256(name.encode()).hexdigest()}.json"
        layers = json.loads(record.read_text())["layers"]
        return [self.path / "layers" / layer / "root" for layer in layers]

    def listing(self, kind):
        return sorted(os.listdir(self.path / kind)) if self.path.exists() else []

    def kernel(self, **terms):
        return self.server.mint(**{"workspace": self.folder / "proj", "images": ["*"], **terms})


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@pytest.fixture(scope="session")
def store_of():
    def make(server):
        folder = Path(server.home.parent, f"files-{next(_numbers)}")
        (folder / "proj").mkdir(parents=True)
        return Store(server, folder)

    return make


@pytest.fixture(scope="module")
def store(tmp_path_factory, store_of, small_tar):
    """It has the image `small`."""
    with Server(tmp_path_factory.mktemp("s") / "home") as server:
        made = store_of(server)
        made.load(small_tar, "small")
        yield made
