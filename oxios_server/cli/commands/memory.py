"""`oxios memory`."""

from __future__ import annotations

import argparse
import itertools
from typing import TYPE_CHECKING, Any

from oxios.v1.memory_pb2 import Memory
from oxios_server.cli.commands import domains
from oxios_server.cli.output import print_json, safe

if TYPE_CHECKING:
    from oxios_server.cli import Commands

_LINE = 100


def register(commands: Commands) -> None:
    action = domains.group(commands, "memory", "store, find and forget what agents remember")
    writing, searching = action(write, "text"), action(search, "query", prints=True)
    listing = action(list_, prints=True)
    writing.add_argument("--importance", metavar="0..1", type=float, help="default: 0.5")
    searching.add_argument("--limit", metavar="N", type=int, help="default: 10")
    listing.add_argument("--limit", metavar="N", type=int, help="default: all")
    for parser in (writing, searching, listing):
        parser.add_argument("--space", metavar="NAME", help="default: the token's")
        parser.add_argument("--type", help="fact, episode or knowledge")
        parser.add_argument("--tag", action="append", help="can be repeated")
    action(read, "id", prints=True)
    action(forget, "id")


def write(arguments: argparse.Namespace) -> None:
    """store a memory, and print its id"""
    with domains.session("memory") as kernel:
        fields = {**_filters(arguments), "importance": arguments.importance}
        print(kernel.memory.write(text=arguments.text, **fields).id)


def search(arguments: argparse.Namespace) -> None:
    """find memories, the best first"""
    with domains.session("memory") as kernel:
        fields = {**_filters(arguments), "limit": arguments.limit}
        found = kernel.memory.search(query=arguments.query, **fields)
    domains.print_all(arguments, found.memories, _row)


def list_(arguments: argparse.Namespace) -> None:
    """list a space's memories, the latest first"""
    with domains.session("memory") as kernel:
        found = domains.every(kernel.memory.list, "memories", **_filters(arguments))
        memories = list(itertools.islice(found, arguments.limit and max(arguments.limit, 0)))
    domains.print_all(arguments, memories, _row)


def read(arguments: argparse.Namespace) -> None:
    """print a memory"""
    with domains.session("memory") as kernel:
        memory = kernel.memory.read(id=arguments.id).memory
    if arguments.json:
        print_json(memory)
    else:
        print(*map(safe, memory.text.splitlines()), sep="\n")


def forget(arguments: argparse.Namespace) -> None:
    """delete a memory"""
    with domains.session("memory") as kernel:
        kernel.memory.forget(id=arguments.id)


def _filters(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"space": arguments.space, "type": arguments.type, "tags": arguments.tag}


def _row(memory: Memory) -> tuple[str, ...]:
    text = " ".join(memory.text.split())
    return memory.id, memory.type, text[:_LINE] + "..." * (len(text) > _LINE)
