"""What the kernel keeps for a run: the caller's persona, and memories that bear on the goal."""

from __future__ import annotations

from oxios._client import Kernel
from oxios.agent._seed import Persona, Seed

_RECALLED = 5
_QUERY_CHARS = 2000
# For all of them together. The model can search for the rest.
_RECALLED_BYTES = 900


def active_persona(kernel: Kernel) -> Persona | None:
    """None if the token has none, or may not read personas."""
    if not _may_read(kernel, "persona.get"):
        return None
    found = kernel.persona.get().persona
    return Persona(found.name, found.prompt, found.role) if found.name else None


def recall_memories(kernel: Kernel, seed: Seed) -> list[str]:
    """Nothing if the token may not search them."""
    if not _may_read(kernel, "memory.search"):
        return []
    found = kernel.memory.search(query=seed.goal.strip()[:_QUERY_CHARS], limit=_RECALLED)
    texts: list[str] = []
    room = _RECALLED_BYTES
    for memory in found.memories:
        data = memory.text.encode()
        if len(data) > room:
            cut = data[:room].decode(errors="ignore")
            return [*texts, f"{cut}... (the rest: memory_read {memory.id})"]
        texts.append(memory.text)
        room -= len(data)
    return texts


def _may_read(kernel: Kernel, tool: str) -> bool:
    """Asked first, since trying would leave a refusal in the audit log of every run."""
    grant = kernel.tokens.inspect().grant
    offered = not grant.HasField("tools") or tool in grant.tools.names
    return offered and f"{tool.partition('.')[0]}:read" in grant.allow.names
