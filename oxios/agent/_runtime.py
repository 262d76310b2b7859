"""Starts runs, new or resumed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from oxios._client import Kernel
from oxios._shared.terms import Terms
from oxios.agent._context import active_persona, recall_memories
from oxios.agent._cspace import resolve_cspace
from oxios.agent._outcome import Listener, Result
from oxios.agent._resuming import hiding, resumed_link, revoke_last_run
from oxios.agent._retriever import ToolRetriever
from oxios.agent._run import Run
from oxios.agent._saved import Conversations
from oxios.agent._seed import Persona, Seed
from oxios.errors import InvalidRequest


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
    # Where runs are saved as they go. By default they are not.
    conversations: Conversations | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.max_steps < 1 or self.retries < 0:
            raise InvalidRequest("a run needs at least 1 step, and retries cannot be negative")

    def prepare(self, seed: Seed | str) -> Run:
        """Gives the run its link. Raises OxiosError for a bad hint or a bad token."""
        seed = Seed(seed) if isinstance(seed, str) else seed
        persona = self.persona or active_persona(self.kernel)
        hide = hiding(self.kernel, self.conversations.folder) if self.conversations else []
        keep: Terms = {**(self.keep or {}), "hide": hide}
        cspace = resolve_cspace(self.kernel, seed, persona, model=self.model, keep=keep)
        return Run(replace(self, persona=persona), seed, cspace)

    def run(self, seed: Seed | str, on_event: Listener | None = None) -> Result:
        return self.prepare(seed).execute(on_event)

    def prepare_resume(
        self, id: str | None = None, *, grant: Terms | None = None, inherit: bool = False
    ) -> Run:
        """A run that goes on with a saved conversation, by default this workspace's latest.

        It holds what both the caller and the last run hold. `grant` adds to the second, and
        `inherit` puts all of the caller's in its place. Raises Conflict if another run has it.
        """
        saved, kernel = self.conversations or Conversations(), self.kernel
        held = kernel.token._held
        with ExitStack() as failing:
            journal = saved._open(saved._latest(held.workspace, held.volume) if id is None else id)
            failing.callback(journal.close)
            state = journal.state
            seed = Seed.from_dict(state.seed)
            persona = Persona(**state.persona) if state.persona else None
            if not state.revoked and kernel.token.id in state.links:
                state.revoked = revoke_last_run(kernel, state)
            link = resumed_link(kernel, state, self.model, grant or {}, inherit=inherit)
            link.hide.extend(hiding(kernel, saved.folder))
            cspace = kernel.with_token(kernel.token.restrict(link))
            run = Run(replace(self, persona=persona), seed, cspace, journal)
            failing.pop_all()
        return run

    def resume(
        self, id: str | None = None, message: str = "", on_event: Listener | None = None
    ) -> Result:
        return self.prepare_resume(id).execute(on_event, message)
