"""Functions for a helper to run. Each tries one thing, and says how that went."""

import os
import signal
import socket
import stat
import subprocess
import time

from oxios.errors import NotFound, TokenRevoked

ACTIONS = {
    "read": lambda path: open(path).close(),
    "list": os.listdir,
    "write": lambda path: open(path, "a").close(),
    "chmod": lambda path: os.chmod(path, 0o600),
    "chmod when open": lambda path: os.fchmod(os.open(path, os.O_RDONLY), 0o600),
    "read the folder": lambda fd: os.open("file", os.O_RDONLY, dir_fd=fd),
    "chmod in the folder": lambda fd: os.chmod("file", 0o600, dir_fd=fd),
    "set uid": lambda path: os.chmod(path, 0o4700),
    "make a whiteout": lambda path: os.mknod(path, stat.S_IFCHR, 0),
    "make a device": lambda path: os.mknod(path, stat.S_IFCHR, os.makedev(1, 3)),
    "truncate": lambda path: os.truncate(path, 0),
    "connect": lambda port: socket.create_connection(("127.0.0.1", port)).close(),
    "connect locally": lambda path: socket.socket(socket.AF_UNIX).connect(path),
    "signal": lambda pid: os.kill(pid, signal.SIGCONT),
    "start": lambda name: subprocess.run([name]),
}


def attempt(request, caller):
    try:
        ACTIONS[request["action"]](request["target"])
    except OSError:
        return False
    return True


def redirect(request, caller):
    """Whether it may aim the socket that it was given at a port."""
    given, address = socket.socket(fileno=os.dup(caller.fds[0])), ("127.0.0.1", request["port"])
    ways = {
        "connect": lambda: given.connect(address),
        "sendto": lambda: given.sendto(b"x", socket.MSG_FASTOPEN, address),
        "sendmsg": lambda: given.sendmsg([b"x"], [], socket.MSG_FASTOPEN, address),
    }
    try:
        ways[request["way"]]()
    except OSError as error:
        # A host may have fast open switched off.
        return not isinstance(error, PermissionError)
    return True


def environment(request, caller):
    return dict(os.environ)


def echo(request, caller):
    caller.send({"pid": os.getpid()})
    while message := caller.receive()[0]:
        caller.send(message)


def ignore_the_stop(request, caller):
    caller.send({"pid": os.getpid()})
    time.sleep(60)


def fail(request, caller):
    kinds = {"own": NotFound, "final": TokenRevoked, "other": ValueError}
    raise kinds[request["kind"]]("its words")


def garble(request, caller):
    """Sends these bytes as a message, with the descriptors that it was given."""
    body = request["body"]
    socket.send_fds(caller.channel, [len(body).to_bytes(4, "little") + body], caller.fds)


def repeat(request, caller):
    return "x" * request["times"]
