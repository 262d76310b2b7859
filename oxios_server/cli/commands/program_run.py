"""`oxios program run`."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import oxios
from oxios._shared import units
from oxios._shared.transport import build
from oxios.v1 import programs_pb2 as pb
from oxios.v1.exec_pb2 import RunRequest, RunResponse, StreamRequest
from oxios_server.cli import detached, grants, sessions
from oxios_server.cli.commands import advice
from oxios_server.cli.commands.run import JSON_OUTPUT_BYTES
from oxios_server.cli.output import print_json
from oxios_server.cli.terminal import attach, signals
from oxios_server.domains import checks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "oxios program run [GRANT] [--json] NAME -- [TOOL] ARGS..."
    parser.add_argument("--digest", default="", help="run only the files with this digest")
    grants.add_flags(parser)
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.set_defaults(parser=parser)


def run(arguments: argparse.Namespace) -> int:
    attach.open_closed_streams()
    with signals.dying_if_interrupted():
        result = _run(arguments)
    return attach.leave(result, as_json=arguments.json)


def _run(arguments: argparse.Namespace) -> RunResponse:
    words = _program_words(arguments)
    terms = grants.terms_of(arguments)
    with checks.invalid():
        timeout = "timeout" in terms and units.duration(terms.pop("timeout"))
    start = build(
        pb.RunProgramRequest,
        name=arguments.name,
        args=words,
        timeout_seconds=timeout or None,
        digest=arguments.digest,
    )
    if not sessions.has_token():
        terms["programs"] = [*terms.get("programs", ()), arguments.name]

    def converted(requests: Iterable[StreamRequest]) -> Iterator[pb.StreamProgramRequest]:
        for request in requests:
            kind = str(request.WhichOneof("message"))
            fields: dict[str, Any] = {kind: getattr(request, kind)}
            if kind == "start":
                fields = {"start": start, "job": request.job}
            yield pb.StreamProgramRequest(**fields)

    from oxios_server.runtime.capture import Output

    output = Output(JSON_OUTPUT_BYTES)
    with detached.session(partial(sessions.granted, arguments, terms, warm=0)) as kernel:
        result = attach.attached(
            kernel,
            RunRequest(),
            output.add if arguments.json else attach.write_all,
            lambda requests: kernel.programs.stream(converted(requests)),
            apart=arguments.json,
        )
    if arguments.json:
        print_json(output.around(result))
    else:
        advice.explain(result, kernel)
    return result


def _program_words(arguments: argparse.Namespace) -> list[str]:
    """Takes NAME from the words. Flags before a -- are ours, on either side of NAME."""
    if not arguments.words or arguments.words[0] == "--":
        raise oxios.InvalidRequest("no program was named: oxios program run NAME -- ARGS...")
    arguments.name, *words = arguments.words
    if "--" not in words:
        return list(words)
    ours = words[: words.index("--")]
    arguments.parser.parse_args(ours, arguments)
    if arguments.words:
        raise oxios.InvalidRequest(f"{arguments.words[0]} is not a flag; put it after --")
    return list(words[len(ours) + 1 :])
