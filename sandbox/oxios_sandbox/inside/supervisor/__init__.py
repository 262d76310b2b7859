"""Does for a guest what Landlock alone cannot allow, where there are no namespaces.

Seccomp stops the guest in a system call and tells init, which does one of three things:

- It lets the call continue. The guest can still change its arguments, so this is only for calls
  that Landlock or the filter then decides.
- It carries the call out, from its own copy of the arguments. The decision is made on a path with
  no links, which is then opened with links refused, so a swap can only make the call fail.
- It fails the call.

Init is under Landlock too, with the grant but not its masks. A mistake here cannot reach further.
"""

from __future__ import annotations

import errno
from collections.abc import Callable

from oxios_sandbox.inside.notification import Declined, attend
from oxios_sandbox.inside.supervisor import (
    entries,
    forms,
    lookups,
    metadata,
    opening,
    signals,
    sockets,
)
from oxios_sandbox.inside.supervisor.call import Call, Handlers, wake_at_once
from oxios_sandbox.inside.supervisor.terminals import Terminals
from oxios_sandbox.inside.supervisor.view import View
from oxios_sandbox.wire import Message


class Supervisor:
    def __init__(self, numbers: dict[str, int], abi: int) -> None:
        self._abi = abi
        self._numbers = numbers
        self._names = {number: name for name, number in numbers.items()}
        self.terminals = Terminals()

    def follow(self, plan: Message) -> None:
        """From now on, for every guest."""
        self.view = View(plan["view"])
        self._handlers: Handlers = {
            **opening.handlers(self.terminals),
            **entries.HANDLERS,
            **lookups.HANDLERS,
            **metadata.HANDLERS,
            **sockets.HANDLERS,
            **signals.handlers(scoped=self._abi >= 6 and not plan["persistent"]),
            "landlock_create_ruleset": self._nest,
        }

    def attend(self, listener: int) -> Callable[[], bool]:
        """A function that answers one call, and is False once no guest uses this filter."""
        wake_at_once(listener)
        return attend(
            listener,
            lambda data: self._answer(Call(listener, data, self.view, self._abi, self._numbers)),
        )

    def _answer(self, call: Call) -> None:
        name, arguments = forms.general(self._names[call.number], call.arguments)
        try:
            result = self._handlers[name](call, *arguments)
        except Declined:
            result = None
        except OSError as error:
            result = -(error.errno or errno.EPERM)
        except (OverflowError, ValueError):
            result = -errno.EINVAL
        finally:
            call.close()
        call.finish(result)

    def _nest(self, call: Call, *_: int) -> int | None:
        """Rules that a guest gave itself would not bind what is done for it, so it is told no."""
        call.may_continue = True
        return -errno.EOPNOTSUPP if self.view.has_masks else None
