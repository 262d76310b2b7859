"""A program on a real pseudo-terminal."""

import fcntl
import os
import select
import struct
import subprocess
import termios


class Terminal:
    def __init__(self, argv, env, cwd=None):
        self._master, self._slave = os.openpty()
        self.resize(24, 80)
        self._seen = b""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._slave)
        self._process = subprocess.Popen(
            ["setsid", "-c", *argv], env={**env, "TERM": "xterm"}, cwd=cwd, **streams
        )

    def resize(self, rows, columns):
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def type(self, text):
        os.write(self._master, text.encode())

    def expect(self, text):
        while text.encode() not in self._seen:
            assert select.select([self._master], [], [], 60)[0], self._seen
            self._seen += os.read(self._master, 4096)

    def echoes(self):
        return bool(termios.tcgetattr(self._slave)[3] & termios.ECHO)

    def wait(self):
        return self._process.wait(60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        os.close(self._master)
        os.close(self._slave)
