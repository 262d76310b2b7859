"""What a grant, and the user's answers, say about a host: may it be dialled, and with what."""

from __future__ import annotations

from collections.abc import Iterator

from oxios_sandbox.egress.addresses import LOCAL, is_public, join_authority
from oxios_sandbox.egress.reports import Reports
from oxios_sandbox.egress.rules import Carried, Check, Failure, Permit, Rules
from oxios_sandbox.egress.vault import may_send_in_clear


class Access:
    """Any thread may call it."""

    def __init__(self, rules: Rules, reports: Reports) -> None:
        self._rules = rules
        self._reports = reports
        self._answered: set[tuple[str, int]] = set()

    def admit(self, host: str, port: int) -> None:
        """Raises unless the grant has it. Port 0 is a look-up, for which any port will do."""
        names = LOCAL if host == "localhost" else (host,)
        ports = {port} if port else {443, *self._rules.ports}
        if any(self.grants(name, each) for name in names for each in ports):
            return
        # A look-up gives only a stand-in, so the question can wait for the port.
        if not (self.asks(host, port) if port else self._rules.ask):
            where = join_authority(host, port) if port else host
            raise self._reports.refuse(host, port, f"{where} is not granted", where)

    def asks(self, host: str, port: int, name: str = "") -> bool:
        # The whole address would be a way round the rules on its name.
        if not self._rules.ask or (name and Permit() not in self._permits(name, port)):
            return False
        if allowed := self._rules.ask(host, port, name):
            self._answered.add((host, port))
        return allowed

    def refuse_address(self, host: str, port: int, address: str) -> Failure:
        reason = f"{host} resolves to {address}, which is not a public address"
        return self._reports.refuse(host, port, reason, self._rule_like(host, port, address))

    def spells_out(self, host: str, port: int) -> bool:
        return self._rules.spells_out(host) or (host, port) in self._answered

    def grants(self, host: str, port: int) -> bool:
        names = (host, *["localhost"] * (host in LOCAL))
        return any(self._rules.allows(n, port) or (n, port) in self._answered for n in names)

    def _permits(self, host: str, port: int) -> list[Permit]:
        if not self._rules.requests:
            return [Permit()]
        names = LOCAL if host == "localhost" else (host, *["localhost"] * (host in LOCAL))
        found = [permit for name in names for permit in self._rules.requests.permits(name, port)]
        return found or [Permit() for name in names if (name, port) in self._answered]

    def checks(self, host: str, port: int, address: str) -> tuple[Check, ...]:
        """An address that is not public needs a grant of its own, so its rules hold as well."""
        names = dict.fromkeys((host,) if is_public(address) else (host, address))
        checks = (Check(name, self._permits(name, port)) for name in names)
        return tuple(check for check in checks if Permit() not in check.permits)

    def _rule_like(self, host: str, port: int, address: str) -> str:
        """For the address of `host`. The whole address would be a way round the rules on `host`."""
        where, permits = join_authority(address, port), self._permits(host, port)
        if not permits or Permit() in permits:
            return where
        return f"{','.join(permits[0].methods)} {where}{permits[0].path}".lstrip()

    def secrets(self, host: str, port: int, address: str) -> Iterator[Carried]:
        names = ("localhost", address) if host in LOCAL else (host,)
        for secret in self._rules.secrets:
            if any(secret.applies(name, port) for name in names):
                in_clear = may_send_in_clear(secret, host, port, address)
                yield Carried(secret.name, secret.value, secret.withheld, in_clear)
