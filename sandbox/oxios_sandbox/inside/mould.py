"""A mould: one grant's finished root, from which sandboxes are cast one after another.

Most of a sandbox's cost is building its root and forking an interpreter for its init. A mould has
done the first, and a cast's init borrows the mould's memory while the mould sleeps, as a child of
vfork does. Nothing that a guest can change is handed on: each cast has six new namespaces, and its
own scratch space, /proc and terminals. No guest ever runs in the mould itself.

The shared memory is why no guest may write to its init's. Init is not dumpable, and the system call
filter refuses to trace pid 1 as well.
"""

from __future__ import annotations

import socket
import time

from oxios_sandbox import cgroup, layout, linux, wire
from oxios_sandbox.inside import landlock, namespaces, root, spawn
from oxios_sandbox.inside.init import DELAY_SECONDS, Init
from oxios_sandbox.inside.scratch import FOLDERS, Skeleton
from oxios_sandbox.inside.steps import StepFailed, step
from oxios_sandbox.inside.tiers import Full
from oxios_sandbox.wire import Message

_RENEWED = {"/proc", *(target for targets in FOLDERS.values() for target in targets)}


class Mould:
    def __init__(
        self, control: socket.socket, tier: Full, plan: Message, pidfd: int, groups: cgroup.Groups
    ) -> None:
        self._control, self._tier, self._plan, self._pidfd = control, tier, plan, pidfd
        self._counters = cgroup.Counters(groups)
        root.carry_out(plan["operations"])
        with step("make a mould"):
            # This opens the counters while the host's files are in reach.
            self._is_clean()
            self._counters.bytes_in_files()
            self._proc = root.proc_for_casts()
            self._skeleton = Skeleton()
            root.finish()
            rules = [*tier.rules, *plan["rules"]]
            self._own_rules = [rule for rule in rules if rule[0] in _RENEWED]
            # A rule is about a file, whichever namespace it was opened in.
            self._kept_rules = [
                landlock.rule(tier.abi, *rule) for rule in rules if rule[0] not in _RENEWED
            ]

    def serve(self) -> None:
        """Casts for as long as the kernel asks for another, and each one leaves nothing behind."""
        cast = namespaces.Borrower(self._cast)
        with step("create namespaces"):
            while cast() and self._is_clean():
                pass

    def _is_clean(self) -> bool:
        """Casts take turns in one cgroup, where none may be charged for an earlier one's memory."""
        held, kills = self._counters.memory_bytes(), self._counters.oom_kills()
        if held > layout.INIT_BYTES // 2 and self._counters.bytes_in_files() > 1 << 20:
            return False
        # A little is left as a rule: cached files, and what Linux has yet to free.
        return held <= layout.INIT_BYTES + self._plan["memory_bytes"] // 32 and not kills

    def _cast(self) -> bool:
        try:
            handles = [self._pidfd, *self._seal()]
        except StepFailed as failure:
            wire.reply(self._control, failure.reply)
            return False
        spawn.close_except([self._control.fileno(), *handles])
        if again := Init(self._control, self._tier, None).serve(self._plan, handles):
            time.sleep(DELAY_SECONDS)
        return again

    def _seal(self) -> list[int]:
        with step("cast a sandbox"):
            # The maps of a process that is not dumpable belong to root. There is no guest yet.
            linux.prctl(linux.PR_SET_DUMPABLE, 1)
            namespaces.map_ids(self._tier.ids, self._tier.ids, self._proc)
            linux.prctl(linux.PR_SET_DUMPABLE, 0)
            namespaces.start_network()
            self._tier.mount_own()
            self._skeleton.renew()
            rules = landlock.Ruleset(self._tier.abi)
            for kept in self._kept_rules:
                rules.add(kept)
            for path, access in self._own_rules:
                rules.allow(path, access)
            return self._tier.confine(rules, self._plan)
