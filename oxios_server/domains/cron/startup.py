"""Starts the clock. An embedded kernel may be gone in a moment, so it leaves jobs to another."""

from oxios_server.core.context import Core


def start(core: Core) -> None:
    if core.serving:
        from oxios_server.domains.cron.cron import start_clock

        core.on_ready.append(lambda: start_clock(core))
