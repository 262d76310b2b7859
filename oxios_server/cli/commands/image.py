"""`oxios image`."""

from __future__ import annotations

import argparse
import os
import sys
from typing import TYPE_CHECKING

from oxios._shared import addressing
from oxios._shared.units import show_size
from oxios.errors import InvalidRequest
from oxios_server.cli import sessions
from oxios_server.cli.commands import domains, listing
from oxios_server.cli.output import print_json

if TYPE_CHECKING:
    from oxios.v1.images_pb2 import LoadImageResponse
    from oxios_server.cli import Commands


def register(commands: Commands) -> None:
    action = domains.group(commands, "image", "manage the roots that sandboxes can start from")
    add = action(import_, "source", prints=True).add_argument
    add("--name", required=True, help="what tokens call it; it replaces an image of that name")
    add("--tag", default="", help="which image, if a layout or an archive has several")
    add("--username", metavar="USER", help="for the registry (default: from Docker's config.json)")
    add("--password-stdin", action="store_true", help="read that user's password from stdin")
    action(list_, prints=True)
    action(remove, "name")


def import_(arguments: argparse.Namespace) -> None:
    """import HOST/NAME[:TAG], an OCI layout, a docker save archive or the tar of a root"""
    source, username, password = arguments.source, arguments.username, ""
    if bool(username) != arguments.password_stdin:
        raise InvalidRequest("--username and --password-stdin go together")
    if source.startswith(("/", "./", "../")) or os.path.exists(source):
        source = os.path.abspath(source)
    elif username:
        password = sys.stdin.read(16 << 10).rstrip("\r\n")
    else:
        source, username, password = _with_docker_login(source)
    request = {"source": source, "name": arguments.name, "tag": arguments.tag}
    with sessions.operator() as kernel:
        for reply in kernel.images.load(**request, username=username, password=password):
            if reply.layer:
                _show(reply)
    if arguments.json:
        print_json(reply.image)
    else:
        print(f"imported {reply.image.name}: {reply.image.digest}")


def list_(arguments: argparse.Namespace) -> None:
    """list images"""
    with sessions.operator() as kernel:
        images = kernel.images.list().images
    listing.show(
        arguments,
        images,
        "NAME DIGEST SIZE LAYERS CREATED",
        lambda i: (
            *(i.name, i.digest[7:19] or "-", show_size(i.size_bytes), i.layers),
            listing.when(i.created),
        ),
    )


def remove(arguments: argparse.Namespace) -> None:
    """remove an image; sandboxes and snapshots made from it keep working"""
    with sessions.operator() as kernel:
        kernel.images.remove(name=arguments.name)


def _with_docker_login(source: str) -> tuple[str, str, str]:
    """The source in full, so that the kernel's own default cannot get another's password."""
    from oxios_server.cli import docker_login
    from oxios_server.domains.images import config, names

    default = "" if addressing.is_remote() else config.check(sessions.open_home()).registry
    if not (default or names.has_host(source)):
        return source, "", ""
    found = names.reference(source, default)
    return str(found), *docker_login.find(found.host)


def _show(reply: LoadImageResponse) -> None:
    line = f"layer {reply.layer} of {reply.layers}, {show_size(reply.total_bytes)}: {reply.step}"
    if reply.step in ("present", "unpacked"):
        print(f"\r\x1b[K{line}" if sys.stderr.isatty() else line, file=sys.stderr)
    elif sys.stderr.isatty():
        share = reply.done_bytes / max(1, reply.total_bytes)
        print(f"\x1b[K{line} {share:.0%}", end="\r", file=sys.stderr, flush=True)
    elif not reply.done_bytes:
        print(line, file=sys.stderr)
