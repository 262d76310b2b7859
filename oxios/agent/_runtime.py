"""The runtime, and the life of one run."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from oxios._client import Kernel
from oxios._shared.terms import Terms
from oxios.agent._context import active_persona, recall_memories
from oxios.agent._conversation import Conversation
from oxios.agent._cspace import register_tools_from_cspace, resolve_cspace
from oxios.agent._loop import Loop
from oxios.agent._outcome import Event, Listener, Result, Stop
from oxios.agent._prompt import build_system_prompt, capabilities_xml
from oxios.agent._retriever import Capability, ToolRetriever
from oxios.agent._seed import Persona, Seed
from oxios.errors import BudgetExceeded, InvalidRequest, InvalidToken, OxiosError

_REVOKE_SECONDS = 15


@dataclass(frozen=True)
class AgentRuntime:
    """Safe to share between threads."""

    kernel: Kernel
    model: str
    retriever: ToolRetriever = field(default_factory=ToolRetriever, kw_only=True)
    # Default: the caller's active persona.
    persona: Persona | None = field(default=None, kw_only=True)
    # Texts to put before the model at the start. It gets the run's own handle, not the caller's.
    recall: Callable[[Kernel, Seed], Sequence[str]] | None = field(
        default=recall_memories, kw_only=True
    )
    # What stays granted whatever a seed's hint says.
    keep: Terms | None = field(default=None, kw_only=True)
    max_steps: int = field(default=50, kw_only=True)
    retries: int = field(default=5, kw_only=True)

    def __post_init__(self) -> None:
        if self.max_steps < 1 or self.retries < 0:
            raise InvalidRequest("a run needs at least 1 step, and retries cannot be negative")

    def prepare(self, seed: Seed | str) -> Run:
        """Gives the run its link. Raises OxiosError for a bad hint or a bad token."""
        seed = Seed(seed) if isinstance(seed, str) else seed
        persona = self.persona or active_persona(self.kernel)
        cspace = resolve_cspace(self.kernel, seed, persona, model=self.model, keep=self.keep)
        return Run(replace(self, persona=persona), seed, cspace)

    def run(self, seed: Seed | str, on_event: Listener | None = None) -> Result:
        return self.prepare(seed).execute(on_event)


class Run:
    def __init__(self, runtime: AgentRuntime, seed: Seed, cspace: Kernel) -> None:
        self._runtime = runtime
        self._cancelled = threading.Event()
        self.seed = seed
        # The handle that every call of the run goes through.
        self.kernel = cspace

    def cancel(self) -> None:
        """Any thread may, at any time. It does not wait."""
        self._cancelled.set()
        # Revoking stops whatever is in flight: a model's stream, a command, a sub-agent.
        threading.Thread(target=self._revoke, name="oxios-cancel", daemon=True).start()

    def execute(self, on_event: Listener | None = None) -> Result:
        """Runs to the end in this thread, and revokes the run's link however that comes."""
        runtime, tell = self._runtime, on_event or (lambda event: None)
        talk = Conversation(
            self.kernel,
            runtime.model,
            self.seed.goal,
            retries=runtime.retries,
            cancelled=self._cancelled,
            tell=tell,
        )
        loop = Loop(self.kernel, self.seed, talk, tell, runtime.max_steps)
        error: OxiosError | None = None
        try:
            stop = self._work(loop, tell)
        except OxiosError as failure:
            stop = Stop.CANCELLED if self._cancelled.is_set() else _stop_for(failure)
            error = None if stop is Stop.CANCELLED else failure
        finally:
            unrevoked = self._revoke()
        if unrevoked:
            tell(Event("notice", f"the run's link was not revoked: {unrevoked}", is_error=True))
        messages, link = tuple(talk.messages), self.kernel.token.id
        return Result(stop, loop.output, loop.steps, talk.usage, messages, link, error or unrevoked)

    def _work(self, loop: Loop, tell: Listener) -> Stop:
        runtime, kernel, seed = self._runtime, self.kernel, self.seed

        def search(query: str) -> list[Capability]:
            return runtime.retriever.search(
                kernel, query, on_problem=lambda text: tell(Event("notice", text))
            )

        tools = register_tools_from_cspace(kernel)
        if seed.checks and not any(tool.name == "exec_run" for tool in tools):
            raise InvalidRequest("the seed has checks, and the run may not call exec.run")
        system = build_system_prompt(
            seed,
            persona=runtime.persona,
            capabilities=search(seed.goal),
            tools=tools,
            grant=kernel.tokens.inspect().grant,
            recalled=runtime.recall(kernel, seed) if runtime.recall else (),
        )
        return loop.run(system, tools, lambda query: capabilities_xml(search(query)))

    def _revoke(self) -> OxiosError | None:
        try:
            # As the caller, whose token is still good after `cancel` and so can wait for the end.
            with suppress(InvalidToken):
                token = self.kernel.token.reveal()
                self._runtime.kernel.tokens.revoke(token=token, deadline=_REVOKE_SECONDS)
        except OxiosError as error:
            return error
        return None


def _stop_for(error: OxiosError) -> Stop:
    if isinstance(error, InvalidToken):
        return Stop.TOKEN_ENDED
    return Stop.BUDGET if isinstance(error, BudgetExceeded) else Stop.ERROR
