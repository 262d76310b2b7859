"""`oxios agent`."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import oxios
from oxios._shared.net_rules import hosts_for_secrets
from oxios._shared.token import redact
from oxios.agent import AgentRuntime, Conversations, Persona, Result, Run, Seed, Stop, ToolRetriever
from oxios.agent._context import active_persona
from oxios.agent.retrieval import load_embedder
from oxios_policies.policy import read_toml
from oxios_server.cli import FAILED, detached, grants, sessions
from oxios_server.cli.commands import agent_saved, domains
from oxios_server.cli.commands.agent_screen import Screen, read_message
from oxios_server.cli.output import print_json
from oxios_server.domains.tokens.first_link import expanded

if TYPE_CHECKING:
    from oxios_server.cli import Commands

_STEPS = 50
# After these, a run has work left that the user may want done.
_UNFINISHED = ("cancelled", "step_limit", "budget", "token_ended", "error")


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "agent",
        help="run an agent to its end",
        usage="oxios agent GOAL --model PROVIDER/NAME [GRANT]\n"
        "       oxios agent --resume [ID] [MESSAGE] [GRANT]\n"
        "       oxios agent --list | --list-all | --forget ID",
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
    parser.add_argument("--max-steps", metavar="N", type=int, help=f"default: {_STEPS}")
    parser.add_argument("--retries", metavar="N", type=int, default=5, help="default: 5")
    parser.add_argument(
        "--embedder",
        metavar="NAME",
        help="lexical, minilm, mpnet or a folder (default: OXIOS_EMBEDDER)",
    )
    parser.add_argument("--json", action="store_true", help="print only the result, as JSON")
    parser.add_argument(
        "-i", "--interactive", action="store_true", help="read your answers from standard input"
    )
    saved = parser.add_argument_group("saved conversations").add_mutually_exclusive_group()
    saved.add_argument(
        "--resume",
        metavar="ID",
        nargs="?",
        const=True,
        help="go on with one (default: this workspace's latest), and give it any MESSAGE",
    )
    saved.add_argument("--list", action="store_true", help="list this workspace's")
    saved.add_argument("--list-all", action="store_true", help="list every workspace's")
    saved.add_argument("--forget", metavar="ID", help="remove one")
    saved.add_argument("--no-save", action="store_true", help="do not save this one")
    grants.add_flags(parser)
    parser.set_defaults(handler=agent)


def agent(arguments: argparse.Namespace) -> int:
    if arguments.list or arguments.list_all or arguments.forget is not None:
        return agent_saved.manage(arguments)
    if arguments.interactive and arguments.json:
        raise oxios.InvalidRequest("--interactive shows the model's words, so it cannot be --json")
    screen = Screen(words=not arguments.json)
    with (_new if arguments.resume is None else _resumed)(arguments) as (run, message):
        if arguments.interactive:
            result, interrupt = _converse(run, message, screen)
        else:
            result, interrupt = _until_interrupted(run, partial(run.execute, screen.show, message))
    if not arguments.interactive:
        screen.conclude(result)
    if result.conversation_id and (
        arguments.interactive or (result.stop in _UNFINISHED and (result.steps or not result.error))
    ):
        how = f"oxios agent --resume {result.conversation_id}"
        more = ", with a new budget such as --max-model-tokens" * (result.stop == "budget")
        print(f"       to go on: {how}{more}", file=sys.stderr)
    if arguments.json:
        print_json(_as_json(result))
    if result.stop == "cancelled":
        return 128 + interrupt
    return FAILED if result.error else int(result.stop not in ("finished", "answered"))


@contextmanager
def _new(arguments: argparse.Namespace) -> Iterator[tuple[Run, str]]:
    if arguments.interactive and arguments.goal is None and not arguments.seed:
        arguments.goal = read_message() or None
    seed, terms = _seed(arguments), _terms(arguments)
    persona = _persona(arguments.persona)
    with detached.session(partial(sessions.granted, arguments, terms)) as kernel:
        # A policy, or a new token, is the user's own choice of CSpace. A role narrows even that.
        if seed.cspace_hint is None and (arguments.policy or not sessions.has_token()):
            seed = replace(seed, cspace_hint=(persona and persona.role) or "inherit")
        runtime = _runtime(arguments, kernel, _model(kernel, terms))
        keep = _named(terms, kernel.token._workspace)
        run = replace(runtime, persona=persona, keep=keep).prepare(seed)
        run._state.flags = agent_saved.flags(arguments, terms)
        yield run, ""


@contextmanager
def _resumed(arguments: argparse.Namespace) -> Iterator[tuple[Run, str]]:
    id, message = agent_saved.chosen(arguments)
    asked = _terms(arguments)
    last, inherit = agent_saved.take_over(id), bool(arguments.policy)
    again, terms = agent_saved.repeated(arguments, asked, last)
    # A token that is held needs no flags to be made again, and may no longer hold what they name.
    making = (arguments, asked) if sessions.has_token() else (again, terms)
    with detached.session(partial(sessions.granted, *making)) as kernel:
        model = _model(kernel, asked) if "models" in asked else last.model
        own = {term: value for term, value in expanded(asked).items() if term not in grants.SETUP}
        grant: Any = {"ttl": terms.get("ttl"), **own, "workspace": None, "hide": [], "protect": []}
        grant |= {term: names for term, names in _named(asked, last.workspace).items() if names}
        run = _runtime(again, kernel, model).prepare_resume(id, grant=grant, inherit=inherit)
        run._state.flags = agent_saved.flags(again, terms)
        yield run, message


def _terms(arguments: argparse.Namespace) -> dict[str, Any]:
    terms = grants.terms_of(arguments)
    if "tools" in terms:
        terms["tools"].append("model.generate")
    return terms


def _runtime(arguments: argparse.Namespace, kernel: oxios.Kernel, model: str) -> AgentRuntime:
    return AgentRuntime(
        kernel,
        model,
        retriever=ToolRetriever(load_embedder(arguments.embedder)),
        max_steps=_STEPS if arguments.max_steps is None else arguments.max_steps,
        retries=arguments.retries,
        conversations=None if arguments.no_save else Conversations(),
    )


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


def _converse(run: Run, message: str, screen: Screen) -> tuple[Result, int]:
    """Until the input ends, a signal comes, or the token can do no more."""
    with run:
        while True:
            result, interrupt = _until_interrupted(run, partial(run.converse, message, screen.show))
            screen.conclude(result)
            if interrupt or result.stop in ("budget", "token_ended"):
                return result, interrupt
            try:
                with _signals(_leave):
                    message = read_message()
            except _Left as left:
                with suppress(OSError):
                    print(file=sys.stderr)
                return replace(result, stop=Stop.CANCELLED), left.args[0]
            if not message:
                return result, 0


class _Left(BaseException):
    """A signal came at the prompt."""


def _leave(number: int, frame: object) -> None:
    raise _Left(number)


@contextmanager
def _signals(handler: Callable[[int, object], None]) -> Iterator[None]:
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {
        n: signal.signal(n, handler) for n in numbers if signal.getsignal(n) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _until_interrupted(run: Run, work: Callable[[], Result]) -> tuple[Result, int]:
    """The first signal cancels the run. A second is left to end the process."""
    received = [0]

    def interrupt(number: int, frame: object) -> None:
        received[0] = number
        signal.signal(number, signal.SIG_DFL)
        run.cancel()

    # In a thread, so that the handler never runs while the run holds a lock.
    with _signals(interrupt), ThreadPoolExecutor(1) as thread:
        result = thread.submit(work).result()
    return result, received[0]


def _as_json(result: Result) -> dict[str, object]:
    usage, error = result.usage, result.error
    return {
        "stop": result.stop,
        "success": result.success,
        "output": redact(result.output),
        "steps": result.steps,
        "usage": {"inputTokens": usage.input_tokens, "outputTokens": usage.output_tokens},
        "linkId": result.link_id,
        "conversationId": result.conversation_id or None,
        "error": error and {"reason": error.reason, "message": str(error)},
    }
