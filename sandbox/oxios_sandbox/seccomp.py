"""System call filters, built with libseccomp in the kernel process and loaded in each sandbox.

`known` lets through a list of calls, so that whatever Linux adds later is refused until it has been
looked at. `guarded` takes away their dangerous uses. `sealed` takes away what only set-up needed.
"""

from __future__ import annotations

import errno
import fcntl
import os
import signal
import socket
import stat
import termios
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from oxios_sandbox import linux
from oxios_sandbox.errors import Unenforceable

_ORDINARY = """
accept accept4 access alarm arch_prctl bind brk capget capset chdir chmod chown clock_getres
clock_gettime clock_nanosleep clone close close_range connect copy_file_range creat dup dup2 dup3
epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 execve
execveat exit exit_group faccessat faccessat2 fadvise64 fallocate fchdir fchmod fchmodat fchmodat2
fchown fchownat fcntl fdatasync fgetxattr flistxattr flock fork fremovexattr fsetxattr fstat
fstatfs fsync ftruncate futex futex_waitv futimesat get_mempolicy get_robust_list getcpu getcwd
getdents getdents64 getegid geteuid getgid getgroups getitimer getpeername getpgid getpgrp getpid
getppid getpriority getrandom getresgid getresuid getrlimit getrusage getsid getsockname getsockopt
gettid gettimeofday getuid getxattr inotify_add_watch inotify_init inotify_init1 inotify_rm_watch
io_cancel io_destroy io_getevents io_pgetevents io_setup io_submit ioctl ioprio_get ioprio_set kill
landlock_add_rule landlock_create_ruleset landlock_restrict_self lchown lgetxattr link linkat
listen listxattr llistxattr lremovexattr lseek lsetxattr lstat madvise mbind membarrier
memfd_create mincore mkdir mkdirat mknod mknodat mlock mlock2 mlockall mmap mprotect mremap msync
munlock munlockall munmap nanosleep newfstatat open openat pause personality pidfd_open
pidfd_send_signal pipe pipe2 pkey_alloc pkey_free pkey_mprotect poll ppoll prctl pread64 preadv
preadv2 prlimit64 process_vm_readv process_vm_writev pselect6 ptrace pwrite64 pwritev pwritev2 read
readahead readlink readlinkat readv recvfrom recvmmsg recvmsg removexattr rename renameat renameat2
restart_syscall rmdir rseq rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn
rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo sched_get_priority_max sched_get_priority_min
sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval
sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield seccomp select
sendfile sendmmsg sendmsg sendto set_mempolicy set_robust_list set_tid_address setfsgid setfsuid
setgid setgroups setitimer setpgid setpriority setregid setresgid setresuid setreuid setrlimit
setsid setsockopt setuid setxattr shutdown sigaltstack signalfd signalfd4 socket socketpair splice
stat statfs statx symlink symlinkat sync sync_file_range syncfs sysinfo tee tgkill time
timer_create timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create
timerfd_gettime timerfd_settime times tkill truncate umask uname unlink unlinkat unshare utime
utimensat utimes vfork vmsplice wait4 waitid write writev
"""
# Private only where there is an IPC namespace.
_IPC = """
mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd
semctl semget semop semtimedop shmat shmctl shmdt shmget
"""
_SET_UP = "mount mount_setattr move_mount open_tree pivot_root sethostname setns umount2"
# An older libseccomp does not know these. Each has one number on every architecture.
_NUMBERS = {
    **linux.NUMBER,
    "faccessat2": 439,
    "epoll_pwait2": 441,
    "futex_waitv": 449,
    "fchmodat2": 452,
}
_NEW_NAMESPACES = (0x20000, 0x2000000, 0x4000000, 0x8000000, 0x10000000, 0x20000000, 0x40000000)
_CLONE_THREAD = 0x10000
_MODE_ARGUMENT = {
    "chmod": 1,
    "fchmod": 1,
    "fchmodat": 2,
    "fchmodat2": 2,
    "creat": 1,
    "open": 2,
    "openat": 3,
    "mknod": 1,
    "mknodat": 2,
}
_CHMOD = "chmod fchmod fchmodat fchmodat2"
_OF_USERS = """
chown fchown lchown fchownat setuid setgid setreuid setregid setresuid setresgid setfsuid setfsgid
setgroups
"""
_TAKES_PID = "prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler"
# Without namespaces, these go to the sandbox's init: see inside/supervisor.
_METADATA = f"{_CHMOD} chown fchown lchown fchownat utimensat"
# FS_IOC_SETFLAGS and FS_IOC_FSSETXATTR.
_CHATTR = (0x40086602, 0x401C5820)
_SUPERVISED = f"""{_METADATA}
open openat creat truncate mkdir mkdirat mknod mknodat symlink symlinkat link linkat unlink unlinkat
rmdir rename renameat renameat2 stat lstat statfs access readlink getxattr lgetxattr listxattr
llistxattr chdir execve bind connect landlock_create_ruleset
"""
# These too, unless they start from a descriptor, which is in the right place already.
_SUPERVISED_BY_PATH = "newfstatat statx faccessat faccessat2 readlinkat"
_THREAD_SIGNALS = "tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"
_TIOCGPTPEER = 0x5441
_IOCTL_WRITES, _TERMINAL_IOCTLS = 0x40000000, ord("T") << 8
# It writes, but is numbered as a request that reads.
_SET_ENCRYPTION_POLICY = 0x800C6613
_NEW_LISTENER = 8
_PUNCH_HOLE = 2
# RESVSP, ALLOCSP, their 64-bit forms, ZERO_RANGE, and FSSETXATTR for its size of extents.
_RESERVING_IOCTLS = (0x40305828, 0x4030580A, 0x4030582A, 0x40305824, 0x40305839, 0x401C5820)
# Linux reads an int from the low half of a register; comparing all 64 bits could be dodged.
_INT = 0xFFFFFFFF


@contextmanager
def _needs(ability: str) -> Iterator[None]:
    try:
        yield
    except (OSError, AttributeError) as error:
        cause = f"this libseccomp cannot {ability}: {getattr(error, 'strerror', error)}"
        raise Unenforceable(cause, "install libseccomp 2.5 or later") from None


class _Filter:
    def __init__(self, *, allow: bool) -> None:
        with _needs("be loaded"):
            try:
                import pyseccomp
            except (ImportError, RuntimeError, OSError):
                raise Unenforceable("libseccomp is not installed", "install libseccomp2") from None
        self.lib = pyseccomp
        with _needs("make a filter that ends a process"):
            self._rules = pyseccomp.SyscallFilter(
                pyseccomp.ALLOW if allow else pyseccomp.ERRNO(errno.ENOSYS)
            )
            # Another architecture's calls have other numbers, and would slip past the rules.
            self._rules.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.KILL_PROCESS)

    def number(self, name: str) -> int:
        """Negative for a call that this architecture lacks, or that libseccomp does not know.

        It then needs no rule, since `known` does not let it through.
        """
        return _NUMBERS.get(name) or int(self.lib.resolve_syscall(self.lib.Arch.NATIVE, name))

    def add(self, action: int, names: str, *conditions: Any) -> None:
        with _needs("make a rule that this host's sandboxes need"):
            for number in map(self.number, names.split()):
                if number >= 0:
                    self._rules.add_rule(action, number, *conditions)

    def deny(self, names: str, *conditions: Any, code: int = errno.EPERM) -> None:
        self.add(self.lib.ERRNO(code), names, *conditions)

    def equal(self, index: int, value: int, mask: int = _INT) -> Any:
        return self.lib.Arg(index, self.lib.MASKED_EQ, mask, value)

    def unequal(self, index: int, value: int) -> Any:
        return self.lib.Arg(index, self.lib.NE, value)

    def program(self) -> str:
        with open(linux.memfd_create("seccomp"), "w+b") as file, _needs("export a filter"):
            self._rules.export_bpf(file)
            file.seek(0)
            return file.read().hex()


def known(*, namespaces: bool) -> str:
    """Other calls get ENOSYS, so libraries fall back as on an older Linux (clone3, io_uring)."""
    rules = _Filter(allow=False)
    rules.add(rules.lib.ALLOW, _ORDINARY + (f"{_IPC} {_SET_UP} openat2" if namespaces else ""))
    return rules.program()


def _deny_namespaces(rules: _Filter) -> None:
    for flag in _NEW_NAMESPACES:
        rules.deny("clone unshare", rules.equal(0, flag, flag))


def _deny_terminal_tricks(rules: _Filter) -> None:
    for request in (termios.TIOCSTI, termios.TIOCLINUX, termios.TIOCSETD):
        rules.deny("ioctl", rules.equal(1, request))


def _deny_setuid(rules: _Filter, *, except_for: str = "") -> None:
    # A set-user-ID file left in a granted folder would lend the kernel's user to anyone.
    for name, index in _MODE_ARGUMENT.items():
        if name not in except_for.split():
            rules.deny(name, rules.equal(index, stat.S_ISUID, stat.S_ISUID))
            # Shared folders need chmod to keep set-group-ID, unless the group would be root's.
            if "chmod" not in name or os.getegid() == 0:
                rules.deny(name, rules.equal(index, stat.S_ISGID, stat.S_ISGID))


def no_reserving() -> str:
    """These take any amount of disk in an instant. The C library then writes the blocks itself."""
    rules = _Filter(allow=True)
    rules.deny("fallocate", rules.equal(1, 0, _PUNCH_HOLE), code=errno.EOPNOTSUPP)
    for request in _RESERVING_IOCTLS:
        rules.deny("ioctl", rules.equal(1, request), code=errno.ENOTTY)
    return rules.program()


def _deny_families(rules: _Filter, calls: str, *but: int) -> None:
    beyond = rules.lib.Arg(0, rules.lib.GT, max(but))
    others = (rules.equal(0, family) for family in range(max(but)) if family not in but)
    for condition in (beyond, *others):
        rules.deny(calls, condition, code=errno.EAFNOSUPPORT)


def _deny_netlink(rules: _Filter, *, root: bool = False) -> None:
    not_routes = (rules.equal(0, socket.AF_NETLINK), rules.unequal(2, socket.NETLINK_ROUTE))
    # useradd and su stop unless they are told that Linux has no auditing.
    rules.deny("socket", *not_routes, code=errno.EPROTONOSUPPORT if root else errno.EPERM)


def sealed(users: str = "") -> str:
    """Kept short, since each sandbox pays for compiling it. `users` is as in Isolation."""
    rules = _Filter(allow=True)
    for name in _CHMOD.split() if users else ():
        # See inside/setid.py.
        for bit in (stat.S_ISUID, stat.S_ISGID):
            rules.add(rules.lib.NOTIFY, name, rules.equal(_MODE_ARGUMENT[name], bit, bit))
    if users:
        # As init dies, a guest with a listener of its own could let such a call continue.
        rules.deny("seccomp", rules.equal(1, _NEW_LISTENER, _NEW_LISTENER), code=errno.EBUSY)
    if users == "single":
        # There is nobody else to be, and package managers stop if these fail.
        rules.deny(_OF_USERS, code=0)
    _deny_namespaces(rules)
    rules.deny(_SET_UP)
    _deny_netlink(rules, root=bool(users))
    # Its mode is behind a pointer, where a filter cannot look.
    rules.deny("openat2", code=errno.ENOSYS)
    return rules.program()


def chmod_calls() -> dict[int, str]:
    rules = _Filter(allow=True)
    return {rules.number(name): name for name in _CHMOD.split()}


def guarded(*, root: bool = False) -> str:
    rules = _Filter(allow=True)
    _deny_terminal_tricks(rules)
    _deny_setuid(rules, except_for=_CHMOD if root else "")
    # Other families are rarely audited, and some (vsock) ignore the network namespace.
    families = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)
    _deny_families(rules, "socket socketpair", *families)
    # Pid 1 must stay able to end the tree: its limits and priority are not the guest's to set.
    rules.deny(_TAKES_PID, rules.equal(0, 1))
    # Nor is its memory, since the kernel believes its reports. It is not dumpable either.
    rules.deny("process_vm_readv process_vm_writev", rules.equal(0, 1))
    rules.deny("ptrace", rules.equal(1, 1))
    for name, one_process in (("setpriority", 0), ("ioprio_set", 1)):
        rules.deny(name, rules.unequal(0, one_process))
        rules.deny(name, rules.equal(0, one_process), rules.equal(1, 1))
    return rules.program()


@cache
def no_attributes(*, layered: bool) -> str:
    """For a command that may not use more disk. Landlock has no say in these."""
    rules = _Filter(allow=True)
    rules.deny("setxattr lsetxattr fsetxattr", code=errno.EDQUOT)
    if layered:
        # An overlay copies a whole file up to change anything about it.
        rules.deny(f"{_METADATA} utime utimes futimesat", code=errno.EDQUOT)
        rules.deny("removexattr lremovexattr fremovexattr", code=errno.EDQUOT)
        for request in _CHATTR:
            rules.deny("ioctl", rules.equal(1, request), code=errno.EDQUOT)
    return rules.program()


def single_process() -> str:
    """On top of `sealed`, for a Wasm worker: once it is stopped, nothing of it can run again."""
    rules = _Filter(allow=True)
    rules.deny("fork vfork execve execveat ptrace")
    rules.deny("clone", rules.equal(0, 0, _CLONE_THREAD))
    # Each can have SIGCONT sent later. So can a parent's death, but that ends everything.
    rules.deny("timer_create mq_notify")
    rules.deny("fcntl", rules.equal(1, fcntl.F_SETSIG))
    # Linux would finish these writes on its own.
    rules.deny("io_setup")
    return rules.program()


def sealed_without_namespaces(landlock_abi: int) -> dict[str, Any]:
    """Two filters, since in one a rule with no condition would replace those that have one."""
    rules = _Filter(allow=True)
    names = f"{_SUPERVISED} {_SUPERVISED_BY_PATH} {_THREAD_SIGNALS} kill rt_sigaction"
    return {
        "refused": _refused(landlock_abi),
        "supervised": _supervised(landlock_abi),
        "numbers": {name: rules.number(name) for name in names.split()},
    }


def for_helper(landlock_abi: int, *, network: bool, metadata: str = "") -> str:
    """With `known`. A helper has no supervisor, so it does without what one would carry out.

    Landlock does not guard `metadata`. It may change that of "open files", or else of "any" if
    its mounts are read-only.
    """
    rules = _Filter(allow=True)
    _deny_the_host(rules, landlock_abi, but="fsetxattr" if metadata else "")
    allowed = {"any": _METADATA, "open files": "fchmod utimensat", "": ""}[metadata]
    for name in _METADATA.split():
        if name not in allowed.split():
            rules.deny(name)
        elif "chmod" in name:
            rules.deny(name, rules.equal(_MODE_ARGUMENT[name], stat.S_ISUID, stat.S_ISUID))
    if metadata == "open files":
        rules.deny("utimensat", rules.unequal(1, 0))
    if metadata == "any":
        # Of what `known` adds with namespaces, it needs only openat2.
        rules.deny(f"{_IPC} {_SET_UP}")
    rules.deny("truncate fork vfork execve execveat ptrace")
    rules.deny("clone", rules.equal(0, 0, _CLONE_THREAD))
    rules.deny(f"kill {_THREAD_SIGNALS} pidfd_open process_vm_readv process_vm_writev")
    # Or it could outlive the kernel. A change of ids would clear the signal too.
    rules.deny("prctl", rules.equal(0, linux.PR_SET_PDEATHSIG))
    rules.deny("setuid setgid setreuid setregid setresuid setresgid setfsuid setfsgid")
    # A connected pair of streams, which an event loop needs, leads nowhere else.
    rules.deny("socketpair", rules.unequal(0, socket.AF_UNIX), code=errno.EACCES)
    for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
        rules.deny("socketpair", rules.equal(1, kind, 0xF), code=errno.EACCES)
    rules.deny("listen", code=errno.EACCES)
    if network:
        _deny_families(rules, "socket", socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)
        _deny_netlink(rules)
    else:
        # A socket that it was handed could be connected anew, also by sending.
        rules.deny("socket connect bind", code=errno.EACCES)
        for name, index in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
            fast_open = rules.equal(index, socket.MSG_FASTOPEN, socket.MSG_FASTOPEN)
            rules.deny(name, fast_open, code=errno.EACCES)
    return rules.program()


def _refused(landlock_abi: int) -> str:
    rules = _Filter(allow=True)
    _deny_the_host(rules, landlock_abi)
    rules.deny("socket socketpair", rules.unequal(0, socket.AF_UNIX), code=errno.EACCES)
    if landlock_abi < 9:
        # A datagram can be sent to any named socket with no connect. SOCK_RAW means the same here.
        for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
            rules.deny("socket socketpair", rules.equal(1, kind, 0xF), code=errno.EACCES)
        rules.deny("socket", rules.equal(1, socket.SOCK_SEQPACKET, 0xF), code=errno.EACCES)
    return rules.program()


def _deny_the_host(rules: _Filter, landlock_abi: int, but: str = "") -> None:
    """Takes away what this Landlock version cannot keep out of reach, but for sockets."""
    _deny_namespaces(rules)
    _deny_terminal_tricks(rules)
    _deny_setuid(rules, except_for=_METADATA)
    # Once init had died, a guest with a listener of its own could let any call continue.
    rules.deny("seccomp", rules.equal(1, _NEW_LISTENER, _NEW_LISTENER), code=errno.EBUSY)
    # Or init could no longer read its arguments. It dumps no core in any case.
    rules.deny("prctl", rules.equal(0, linux.PR_SET_DUMPABLE), code=0)
    # A lease makes whoever opens the file wait, be it init or the user.
    rules.deny("fcntl", rules.equal(1, fcntl.F_SETLEASE), code=errno.EINVAL)
    # Programs then open the terminal's other end by name.
    rules.deny("ioctl", rules.equal(1, _TIOCGPTPEER), code=errno.ENOSYS)
    rules.deny("utime utimes futimesat inotify_add_watch", code=errno.ENOSYS)
    for name in (f"{how}{verb}xattr" for verb in ("set", "remove") for how in ("", "l", "f")):
        if name != but:
            rules.deny(name, code=errno.ENOTSUP)
    # File system ioctls that write (chattr and kin) work on a descriptor opened only to read.
    # Each file system has a family of its own, so only the terminals' is left.
    for bit in (0x100 << shift for shift in range(8)):
        other = rules.equal(1, _IOCTL_WRITES | bit & ~_TERMINAL_IOCTLS, _IOCTL_WRITES | bit)
        rules.deny("ioctl", other, code=errno.ENOTTY)
    rules.deny("ioctl", rules.equal(1, _SET_ENCRYPTION_POLICY), code=errno.ENOTTY)
    # This access mode asks for no right, so Landlock lets it open any file or device for ioctl.
    for name, index in (("open", 1), ("openat", 2)):
        rules.deny(name, rules.equal(index, os.O_ACCMODE, os.O_ACCMODE), code=errno.EACCES)
    rules.deny(_TAKES_PID, rules.unequal(0, 0))
    for name, one_process in (("setpriority", 0), ("ioprio_set", 1)):
        rules.deny(name, rules.unequal(0, one_process))
        rules.deny(name, rules.equal(0, one_process), rules.unequal(1, 0))
    if landlock_abi < 6:
        rules.deny("pidfd_send_signal", code=errno.ENOSYS)
        # These aim SIGIO at a process: F_SETOWN, F_SETOWN_EX, FIOSETOWN and SIOCSPGRP.
        for name, request in (("fcntl", 8), ("fcntl", 15), ("ioctl", 0x8901), ("ioctl", 0x8902)):
            rules.deny(name, rules.equal(1, request))
    if landlock_abi < 3:
        for name, index in (("open", 1), ("openat", 2)):
            flags = rules.equal(index, os.O_TRUNC | os.O_RDONLY, os.O_TRUNC | os.O_ACCMODE)
            rules.deny(name, flags, code=errno.EACCES)


def _supervised(landlock_abi: int) -> str:
    rules = _Filter(allow=True)
    notify = rules.lib.NOTIFY
    rules.add(notify, _SUPERVISED + (_THREAD_SIGNALS if landlock_abi < 6 else ""))
    rules.add(notify, _SUPERVISED_BY_PATH, rules.equal(0, linux.AT_FDCWD & _INT))
    # 0 is the caller's own process group, which lies inside a session that holds only guests.
    rules.add(notify, "kill", rules.unequal(0, 0))
    rules.add(notify, "rt_sigaction", rules.equal(0, signal.SIGCHLD), rules.unequal(1, 0))
    return rules.program()
