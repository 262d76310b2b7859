from oxios._shared.scopes import meet_families
from oxios.errors import NotFound
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.domains.availability import Needs
from oxios_server.runtime.helpers import Helpers


def _server(core: Core, call: Call) -> None:
    from oxios_server.domains.mcp.servers import Servers
    from oxios_server.domains.programs.library import Library

    names = Servers(core.home, core.part(Library), call.get(Helpers)).names()
    if not any(meet_families(held, f"{name}/*") for held in call.grant.mcp for name in names):
        raise NotFound("this token has no MCP server", remedy="add one with: oxios mcp add")


NEEDS: Needs = {("mcp.*",): _server}
