from oxios_sandbox import overlay_support
from oxios_sandbox.errors import Unenforceable
from oxios_sandbox.plan import FULL_TIER_REMEDY
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.domains.availability import Needs
from oxios_server.runtime.context import Runtime


def _sandbox(core: Core, call: Call) -> str:
    return core.part(Runtime).engine.host.tier


def _namespaces(core: Core, call: Call) -> None:
    if _sandbox(core, call) != "full":
        raise Unenforceable("this host has no user namespaces", FULL_TIER_REMEDY)


def _overlays(core: Core, call: Call) -> None:
    _namespaces(core, call)
    if refusal := overlay_support.refusal(str(core.home.path)):
        raise refusal


NEEDS: Needs = {
    ("exec.*", "processes.*", "sandboxes.*", "code.*", "components.*", "programs.run"): _sandbox,
    ("browser.*", "mcp.*", "web.search", "web.results", "agent.spawn"): _sandbox,
    ("sandboxes.snapshot", "snapshots.*", "images.*", "web.fetch"): _namespaces,
    ("stages.*", "sandboxes.diff", "sandboxes.commit", "sandboxes.reset"): _overlays,
}
