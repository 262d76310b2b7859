from oxios.errors import NotFound, OxiosError
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.domains.availability import Needs


def _model(core: Core, call: Call) -> None:
    from oxios_server.domains.models import routes

    problem: OxiosError = NotFound("this token holds no model", remedy="mint one with --model NAME")
    for name in call.grant.models:
        # Whether a local server runs shows only by connecting, so a wider pattern passes.
        if name.endswith("*") and (name.startswith("inline/") or not name.endswith("/*")):
            return
        try:
            routes.find(core.part(routes.Drivers), call.caller, name)
            return
        except OxiosError as error:
            problem = error
    raise problem


NEEDS: Needs = {("agent.spawn",): _model}
