"""From an index or a manifest to the layers and settings of one image."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field, ValidationError

from oxios._shared.units import show_size
from oxios.errors import InvalidRequest, NotFound
from oxios_sandbox.wire import Message
from oxios_server.domains.images import limits
from oxios_server.domains.images.helper.writing import quoted

M = TypeVar("M", bound=BaseModel)
Digest = Annotated[str, Field(pattern="^sha256:[0-9a-f]{64}$")]
_ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(os.uname().machine)
_NAMES = ("org.opencontainers.image.ref.name", "io.containerd.image.name")
_MAX_INDEXES = 4


class Platform(BaseModel):
    os: str = ""
    architecture: str = ""
    variant: str = ""

    @property
    def runs_here(self) -> bool:
        return self.os in ("", "linux") and self.architecture in ("", _ARCHITECTURE)

    def __str__(self) -> str:
        return quoted(f"{self.os}/{self.architecture}")


class Descriptor(BaseModel):
    digest: Digest
    size: Annotated[int, Field(ge=0)]
    platform: Platform = Platform()
    annotations: dict[str, str] = {}

    @property
    def names(self) -> list[str]:
        return [self.annotations[key] for key in _NAMES if key in self.annotations]


class Manifest(BaseModel):
    """Or an index, which has `manifests`."""

    manifests: list[Descriptor] | None = None
    config: Descriptor | None = None
    layers: list[Descriptor] = []


class _Settings(BaseModel):
    Env: list[str] | None = None
    WorkingDir: str | None = None


class _RootFs(BaseModel):
    diff_ids: list[Digest]


class _Config(Platform):
    config: _Settings | None = None
    rootfs: _RootFs


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def parsed(model: type[M], data: bytes, what: str) -> M:
    try:
        return model.model_validate_json(data)
    except ValidationError as error:
        first = error.errors()[0]
        where = quoted(".".join(map(str, first["loc"]))) + ": " if first["loc"] else ""
        raise InvalidRequest(f"its {what} is not valid: {where}{first['msg']}") from None


def too_large(what: str) -> InvalidRequest:
    return InvalidRequest(f"{what} is over {show_size(limits.JSON_BYTES)}")


def tagged(names: list[list[str]], tag: str) -> list[int]:
    """Which of a file's images are meant."""
    if not tag and len({tuple(each) for each in names if each}) <= 1:
        return list(range(len(names)))
    if found := [number for number, each in enumerate(names) if tag in each]:
        return found
    known = ", ".join(quoted(name) for name in sorted({n for each in names for n in each})[:20])
    if tag:
        raise NotFound(f"it has no image {quoted(tag)}, but only: {known or 'one with no tag'}")
    raise InvalidRequest(f"it has several images: {known}", remedy="choose one with --tag")


def resolve(manifest: Manifest, fetch: Callable[[str, str], bytes]) -> Message:
    """`fetch` takes "manifests" or "blobs", and a digest."""

    def checked(kind: str, wanted: Descriptor) -> bytes:
        if digest_of(data := fetch(kind, wanted.digest)) != wanted.digest:
            raise InvalidRequest(f"what it has as {wanted.digest} does not have that digest")
        return data

    for _ in range(_MAX_INDEXES):
        if manifest.manifests is None:
            break
        if not (fitting := [each for each in manifest.manifests if each.platform.runs_here]):
            others = ", ".join(sorted({str(each.platform) for each in manifest.manifests})[:20])
            raise NotFound(f"it has no image for linux/{_ARCHITECTURE}, but only for: {others}")
        # The earliest variant runs on every such processor.
        best = min(fitting, key=lambda each: (not each.platform.os, each.platform.variant))
        manifest = parsed(Manifest, checked("manifests", best), "manifest")
    if not manifest.config:
        raise InvalidRequest("it leads to no manifest of an OCI or Docker version 2 image")
    blobs = [{"blob": each.digest, "size": each.size} for each in manifest.layers]
    return described(checked("blobs", manifest.config), blobs)


def described(data: bytes, blobs: list[Message]) -> Message:
    """From the image's configuration."""
    config = parsed(_Config, data, "configuration")
    if not config.runs_here:
        raise InvalidRequest(f"it is for {config}, and this host is linux/{_ARCHITECTURE}")
    if len(blobs) != len(diff_ids := config.rootfs.diff_ids):
        raise InvalidRequest(f"it has {len(blobs)} layers and {len(diff_ids)} diff ids")
    settings = config.config or _Settings()
    return {
        "digest": digest_of(data),
        "env": dict(each.partition("=")[::2] for each in settings.Env or () if "=" in each[1:]),
        "working_dir": settings.WorkingDir or "",
        "layers": [{**blob, "diff_id": id} for blob, id in zip(blobs, diff_ids, strict=True)],
    }
