from oxios._shared.extras import how_to_install
from oxios.errors import NotFound, Unenforceable
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.domains.availability import Needs


def _program(core: Core, call: Call) -> None:
    from oxios_server.domains.programs.library import Library

    library = core.part(Library)
    held = [name for name, record in library.held(call.grant).items() if record.enabled]
    if not held:
        raise NotFound("this token has no program", remedy="add one with: oxios program install")
    if all(name in library.bundled and not library.bundled[name].recipe for name in held):
        raise Unenforceable(f"the program {held[0]} needs an extra", remedy=how_to_install(held[0]))


NEEDS: Needs = {("programs.run",): _program}
