from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.domains.availability import Needs


def _browser(core: Core, call: Call) -> None:
    from oxios_server.domains.browser import installation
    from oxios_server.domains.web import config

    installation.check(config.load(core.home).browser.chromium)


NEEDS: Needs = {("browser.*",): _browser}
