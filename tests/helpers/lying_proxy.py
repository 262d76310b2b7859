"""A proxy that asks the kernel what its guest tells it to, and tells the guest the answer."""

import json
import socket


def serve(orders, caller):
    _, (fd,) = caller.receive()
    with socket.socket(fileno=fd) as guest, guest.makefile("rw") as lines:
        guest.setblocking(True)
        for line in lines:
            caller.send(json.loads(line))
            answer, fds = caller.receive()
            print(json.dumps([answer, len(fds)]), file=lines, flush=True)
