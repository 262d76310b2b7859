"""`oxios agent`."""

from __future__ import annotations

import argparse
import os
import re
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import oxios
from oxios._shared.net_rules import hosts_for_secrets
from oxios._shared.token import redact
from oxios.agent import AgentRuntime, Event, Persona, Result, Run, Seed, ToolRetriever
from oxios.agent._context import active_persona
from oxios.agent.retrieval import load_embedder
from oxios_policies.policy import read_toml
from oxios_server.cli import FAILED, detached, grants, sessions
from oxios_server.cli.commands import domains
from oxios_server.cli.output import complain, print_json, safe

if TYPE_CHECKING:
    from oxios_server.cli import Commands

# Controls but for tab and newline, and the marks that reorder text. Joiners and spaces are prose.
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LINE = 160


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "agent",
        help="run an agent to its end",
        usage="oxios agent GOAL --model PROVIDER/NAME [GRANT]",
        description="Runs an agent. Its words go to standard output and its tool calls to standard"
        " error. With OXIOS_TOKEN set, the grant flags narrow that token; without it, they describe"
        " a new one. The agent uses the first --model.",
        epilog="Exit code: 0 finished or answered; 1 stopped short of the goal; 125 refused or"
        " failed in oxios or the provider; 130 interrupted.",
    )
    parser.add_argument("goal", metavar="GOAL", nargs="?", help="what to do")
    parser.add_argument("--seed", metavar="FILE", help="a TOML file with the task")
    parser.add_argument("--persona", metavar="NAME", help="default: OXIOS_TOKEN's active one")
    for flag, metavar, text in (
        ("--constraint", "TEXT", "a rule to keep to"),
        ("--accept", "TEXT", "an acceptance criterion"),
        ("--check", "LINE", "a shell line that must exit with 0 at the end"),
    ):
        parser.add_argument(flag, metavar=metavar, action="append", default=[], help=text)
    parser.add_argument("--max-steps", metavar="N", type=int, default=50, help="default: 50")
    parser.add_argument("--retries", metavar="N", type=int, default=5, help="default: 5")
    parser.add_argument(
        "--embedder", metavar="NAME", help="lexical, minilm or a folder (default: OXIOS_EMBEDDER)"
    )
    parser.add_argument("--json", action="store_true", help="print only the result, as JSON")
    grants.add_flags(parser)
    parser.set_defaults(handler=agent)


def agent(arguments: argparse.Namespace) -> int:
    seed, terms = _seed(arguments), grants.terms_of(arguments)
    if "tools" in terms:
        terms["tools"].append("model.generate")
    persona = _persona(arguments.persona)
    with detached.session(partial(sessions.granted, arguments, terms)) as kernel:
        # A policy, or a new token, is the user's own choice of CSpace. A role narrows even that.
        if seed.cspace_hint is None and (arguments.policy or not sessions.has_token()):
            seed = replace(seed, cspace_hint=(persona and persona.role) or "inherit")
        retriever = ToolRetriever(load_embedder(arguments.embedder))
        runtime = AgentRuntime(
            kernel,
            _model(kernel, terms),
            retriever=retriever,
            persona=persona,
            keep=_named(terms, kernel.token._workspace),
            max_steps=arguments.max_steps,
            retries=arguments.retries,
        )
        screen = _Screen(words=not arguments.json)
        result, interrupt = _until_interrupted(runtime.prepare(seed), screen)
    screen.close(result)
    if arguments.json:
        print_json(_as_json(result))
    if result.stop == "cancelled":
        return 128 + interrupt
    return FAILED if result.error else int(result.stop not in ("finished", "answered"))


def _seed(arguments: argparse.Namespace) -> Seed:
    given = {} if arguments.goal is None else {"goal": arguments.goal}
    if arguments.seed:
        data = read_toml(Path(arguments.seed))
        try:
            seed = Seed.from_dict({**data, **given})
        except oxios.InvalidRequest as error:
            raise oxios.InvalidRequest(f"{arguments.seed}: {error}") from None
    elif given:
        seed = Seed(arguments.goal)
    else:
        raise oxios.InvalidRequest("no goal was given: oxios agent GOAL --model PROVIDER/NAME")
    return replace(
        seed,
        constraints=[*seed.constraints, *arguments.constraint],
        acceptance_criteria=[*seed.acceptance_criteria, *arguments.accept],
        checks=[*seed.checks, *arguments.check],
    )


def _persona(name: str | None) -> Persona | None:
    """Asked of OXIOS_TOKEN itself: the link that the flags add to it has no active persona."""
    if name:
        # Asking may open the keys, which this process must never hold.
        with detached.entered(partial(_named_persona, name)) as persona:
            return persona
    if not sessions.has_token():
        return None
    with oxios.connect() as kernel:
        return active_persona(kernel)


@contextmanager
def _named_persona(name: str) -> Iterator[Persona]:
    with domains.session("persona") as kernel:
        found = kernel.persona.get(name=name).persona
        yield Persona(found.name, found.prompt, found.role)


def _model(kernel: oxios.Kernel, terms: dict[str, Any]) -> str:
    names: list[str] = terms.get("models", [])[:1] or [*kernel.tokens.inspect().grant.models.names]
    if len(names) != 1 or names[0].endswith("*"):
        raise oxios.InvalidRequest("name the model to use, such as --model ollama/qwen3")
    return names[0]


def _named(terms: dict[str, Any], workspace: str) -> oxios.Terms:
    """What the flags grant. The user asked for it here and now, so no hint takes it away."""
    named: Any = {t: terms.get(t, []) for t in ("secrets", "programs", "mcp", "allow")}
    named["net"] = [
        *terms.get("net", []),
        *hosts_for_secrets(named["secrets"], terms.get("net", [])),
    ]
    for term in ("read", "write"):
        paths = (os.path.join(workspace, os.path.expanduser(p)) for p in terms.get(term, []))
        named[term] = [os.path.realpath(path) for path in paths]
    return cast(oxios.Terms, named)


def _until_interrupted(run: Run, screen: _Screen) -> tuple[Result, int]:
    """The first signal cancels the run. A second is left to end the process."""
    received = [0]

    def interrupt(number: int, frame: object) -> None:
        received[0] = number
        signal.signal(number, signal.SIG_DFL)
        run.cancel()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)
    # In a thread, so that the handler never runs while the run holds a lock.
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(run.execute, screen.show).result()
    return result, received[0]


class _Screen:
    def __init__(self, *, words: bool) -> None:
        self._words = words
        # The last piece printed, while its line is open.
        self._said = ""
        self._streamed: list[str] = []

    def show(self, event: Event) -> None:
        if event.kind == "text":
            self._streamed.append(event.text)
            self._say(event.text)
            return
        self._end_line()
        text = " ".join(redact(event.text)[: 4 * _LINE].split())
        text = text[:_LINE] + "..." if len(text) > _LINE and event.kind != "notice" else text
        lead = {"call": f"> {event.tool}", "result": "  !" if event.is_error else "  <"}
        print(safe(f"{lead.get(event.kind, 'oxios:')} {text}"), file=sys.stderr)

    def close(self, result: Result) -> None:
        self._end_line()
        # A summary given to `finish` has not been printed.
        if result.output not in "".join(self._streamed):
            self._say(result.output)
            self._end_line()
        steps = f"{result.steps} step{'s' * (result.steps != 1)}"
        used = f"{result.usage.input_tokens} tokens in, {result.usage.output_tokens} out"
        if result.stop != "error":
            complain(f"{result.stop.replace('_', ' ')}: {steps}, {used}")
        elif result.steps:
            complain(f"stopped after {steps}, {used}")
        if result.error:
            complain(result.error.message, result.error.remedy)

    def _say(self, text: str) -> None:
        if self._words:
            self._said = _CONTROLS.sub(lambda found: safe(found[0]), redact(text))
            print(self._said, end="", flush=True)

    def _end_line(self) -> None:
        if self._said and not self._said.endswith("\n"):
            print(flush=True)
        self._said = ""


def _as_json(result: Result) -> dict[str, object]:
    usage, error = result.usage, result.error
    return {
        "stop": result.stop,
        "success": result.success,
        "output": redact(result.output),
        "steps": result.steps,
        "usage": {"inputTokens": usage.input_tokens, "outputTokens": usage.output_tokens},
        "linkId": result.link_id,
        "error": error and {"reason": error.reason, "message": str(error)},
    }
