from oxios.errors import NotFound, PermissionDenied
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.domains.availability import Needs


def _engine(core: Core, call: Call) -> None:
    from oxios_server.domains.web import config

    if (search := config.load(core.home).search) is None:
        raise NotFound("no search engine is configured", remedy="name one in web.json, in the home")
    if search.secret:
        core.secrets.value(search.secret)


def _hosts(core: Core, call: Call) -> None:
    # One that runs commands can fetch from its own sandboxes.
    if not (call.grant.net or call.grant.exec):
        raise PermissionDenied("this token may reach no host", remedy="mint one with --net HOST")


NEEDS: Needs = {("web.search", "web.results"): _engine, ("web.fetch",): _hosts}
