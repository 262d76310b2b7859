"""Uses the client with what only Linux or Unix has taken away. test_portable.py runs it."""

import os
import select
import signal
import socket
import sys

for name in (
    *("fcntl", "grp", "pty", "pwd", "pyseccomp", "resource", "syslog", "termios", "tty"),
    *("oxios_server", "oxios_sandbox", "oxios_policies"),
):
    sys.modules[name] = None
for module, names in {
    os: "O_PATH O_TMPFILE O_NOFOLLOW O_DIRECTORY O_CLOEXEC O_NONBLOCK eventfd memfd_create"
    " pidfd_open pipe2 sched_getaffinity getxattr splice fork register_at_fork killpg"
    " getuid geteuid getgid",
    select: "epoll poll",
    signal: "SIGKILL SIGHUP SIGWINCH SIGPIPE pidfd_send_signal",
    socket: "AF_NETLINK SO_PEERCRED SOCK_CLOEXEC",
}.items():
    for name in names.split():
        if hasattr(module, name):
            delattr(module, name)
os.supports_dir_fd.clear()


def main():
    import asyncio
    import importlib
    import pkgutil
    import tempfile

    import oxios
    import oxios.agent

    # These bring libraries that the client lacks, or that choose by sys.platform.
    extras = ("oxios._bridge.", "oxios._e2b.", "oxios.integrations.", "oxios.testing")
    for found in pkgutil.walk_packages(oxios.__path__, "oxios."):
        if not found.name.startswith((*extras, "oxios.agent.retrieval._rerank")):
            importlib.import_module(found.name)

    with oxios.connect() as kernel:
        reader = kernel.narrow(read=["."], ttl="10m")
        print(reader.exec.run(argv=["echo", "ran"]).stdout.decode(), end="")
        try:
            reader.files.write(path="new", text="")
        except oxios.PermissionDenied as refusal:
            print(refusal.reason)
        print(oxios.agent.Toolbox(kernel).call("files_write", {"path": "new", "text": ""}).is_error)

        with oxios.Sandbox(kernel) as box, tempfile.TemporaryDirectory() as folder:
            box.start("mkdir -p /tmp/a/b; touch /tmp/a/b/c").wait(check=True)
            assert box.files.download("/tmp/a", folder).files == 1

    async def ask():
        async with oxios.connect_async() as kernel:
            return await kernel.exec.run(argv=["ls"])

    print(asyncio.run(ask()).stdout.decode(), end="")


main()
