"""IPython's shell, taking cells on standard input. It runs in the sandbox, on Python 3.8 or later.

Output goes straight to descriptors 1 and 2, so a subprocess's and a crash's arrive like any other.
Messages travel among it. See ../frames.py for their form.
"""

import asyncio
import base64
import importlib
import importlib.machinery
import json
import os
import signal
import struct
import subprocess
import sys
import threading
import warnings
from contextlib import contextmanager, suppress

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

READY, DISPLAY, DONE = b"r", b"d", b"e"
FIRST, LAST = 1, 2
# A write of up to 4096 bytes to a pipe is never mixed with another's.
PIECE_BYTES = 4000
MAX_TEXT = 60_000
BINARY = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
INLINE = "module://matplotlib_inline.backend_inline"


def field(number, data):
    """As protobuf spells a string or a message."""
    size, head = len(data), bytearray([number << 3 | 2])
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes(head) + bytes([size]) + data


def utf8(text):
    return text.encode(errors="backslashreplace")


def shortened(text):
    half = MAX_TEXT // 2
    return text if len(text) <= MAX_TEXT else text[:half] + "\n[...]\n" + text[-half:]


def as_json(value):
    # Other languages' parsers refuse NaN.
    return json.dumps(json.loads(json.dumps(value, default=repr), parse_constant=lambda name: None))


def encoded(kind, value):
    if kind.endswith("json"):
        return as_json(value).encode()
    if isinstance(value, bytes):
        return value
    return base64.b64decode(value) if kind in BINARY else utf8(str(value))


class Channel:
    def __init__(self, marker):
        self.marker, self.lock = marker, threading.RLock()
        # Its own copies, which a cell does not close or redirect by accident.
        self.requests, self.out, self.err = os.fdopen(os.dup(0), "rb"), os.dup(1), os.dup(2)
        null = os.open(os.devnull, os.O_RDONLY)
        os.dup2(null, 0)
        os.close(null)

    def send(self, kind, data=b"", fd=None):
        flush()
        with self.lock:
            for at in range(0, len(data) or 1, PIECE_BYTES):
                piece = data[at : at + PIECE_BYTES]
                flags = FIRST * (at == 0) | LAST * (at + PIECE_BYTES >= len(data))
                head = self.marker + struct.pack(">cBH", kind, flags, len(piece))
                os.write(fd or self.out, head + piece)

    def display(self, bundle, is_value=False):
        entries = b""
        for kind, value in bundle.items():
            with suppress(ValueError, TypeError, RecursionError):
                entries += field(1, field(1, utf8(kind)) + field(2, encoded(kind, value)))
        if entries:
            self.send(DISPLAY, entries + b"\x10\x01" * is_value)


def flush():
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):
            stream.flush()
    if C_LIBRARY:
        C_LIBRARY.fflush(None)


try:
    import ctypes

    C_LIBRARY = ctypes.CDLL(None)
except (ImportError, OSError):
    C_LIBRARY = None


class Publisher(DisplayPublisher):
    def publish(self, data, *arguments, **options):
        self.shell.channel.display(data)

    def clear_output(self, wait=False):
        """What has been sent stays."""


class LastValue(DisplayHook):
    def write_output_prompt(self):
        """No Out[1] among the output."""

    def compute_format_data(self, result):
        bundle, metadata = super().compute_format_data(result)
        if bundle and type(result) in (dict, list):
            with suppress(ValueError, TypeError, RecursionError):
                bundle.setdefault("application/json", json.loads(json.dumps(result)))
        return bundle, metadata

    def write_format_data(self, format_dict, md_dict=None):
        self.shell.channel.display(format_dict, is_value=True)

    def finish_displayhook(self):
        self._is_active = False


class InlineFigures:
    """Makes pyplot's and pillow's `show` display. MPLBACKEND would break a subprocess's plots."""

    def find_spec(self, name, path=None, target=None):
        if name == "matplotlib.pyplot":
            settings = sys.modules["matplotlib"].rcParams
            if not isinstance(dict.get(settings, "backend"), str):
                settings["backend"] = INLINE
        if name == "PIL.ImageShow":
            spec = importlib.machinery.PathFinder.find_spec(name, path)
            load = spec.loader.exec_module

            def load_and_prefer_ipython(module):
                load(module)
                if hasattr(module, "IPythonViewer"):
                    module.register(module.IPythonViewer(), 0)

            spec.loader.exec_module = load_and_prefer_ipython
            return spec
        return None


class Shell(InteractiveShell):
    error = None

    def init_virtualenv(self):
        """The Python that was started decides."""

    def enable_gui(self, gui=None):
        """There is no screen."""

    def ask_exit(self):
        leave()

    def system(self, command):
        self.user_ns["_exit_code"] = run_in_shell(self.var_expand(command, depth=1))

    def showtraceback(self, *arguments, **options):
        if isinstance(sys.exc_info()[1], SystemExit):
            self.error = (sys.exc_info()[1], "")
        else:
            super().showtraceback(*arguments, **options)

    def _showtraceback(self, kind, value, lines):
        self.error = (value, self.InteractiveTB.stb2text(lines))


def leave(code=0):
    flush()
    os._exit(code if isinstance(code, int) else int(code is not None))


def run_in_shell(line):
    flush()
    try:
        shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
        return subprocess.call([shell, "-c", line])
    finally:
        # It may have installed a package.
        importlib.invalidate_caches()


def run_awaiting(cell):
    """IPython's own runner would let an interrupted cell go on during the next one."""
    task = LOOP.create_task(cell)
    try:
        return LOOP.run_until_complete(task)
    except KeyboardInterrupt:
        task.cancel()
    return LOOP.run_until_complete(task)


@contextmanager
def variables(given):
    before = {name: os.environ.get(name) for name in given}
    os.environ.update(given)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


def run(shell, cell):
    """Returns the error's name, message and traceback, if there was one."""
    if cell["language"] == "bash":
        code = run_in_shell(cell["code"])
        return code and ("CalledProcessError", f"exit code {code}", "")
    shell.error, shell.execution_count = None, cell["count"]
    result = shell.run_cell(cell["code"], store_history=True)
    # IPython shows some errors and goes on, as for a __repr__ that fails.
    shown, traceback = shell.error or (None, "")
    errors = [e for e in (result.error_before_exec, result.error_in_exec, shown) if e is not None]
    return errors and described(errors[0], traceback)


def described(error, traceback=""):
    try:
        message = str(error)
    except Exception:
        message = "(its message cannot be printed)"
    return type(error).__name__, message, traceback or type(error).__name__ + ": " + message


def serve(marker):
    channel, pid = Channel(marker), os.getpid()
    SHELL.channel = channel
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    running = False

    def interrupt(number, frame):
        if running:
            raise KeyboardInterrupt

    exec(os.environ.pop("OXIOS_STARTUP", ""), {"__name__": "startup"})
    signal.signal(signal.SIGINT, interrupt)
    channel.send(READY)
    channel.send(READY, fd=channel.err)
    for line in channel.requests:
        cell = json.loads(line)
        importlib.invalidate_caches()
        with variables(cell["env"]):
            try:
                try:
                    running = True
                    error = run(SHELL, cell)
                finally:
                    running = False
            except BaseException as raised:
                error = described(raised)
        if os.getpid() != pid:
            # A child of the cell's own fork.
            leave()
        signal.signal(signal.SIGINT, interrupt)
        parts = (field(at, utf8(shortened(text))) for at, text in enumerate(error or (), 1))
        channel.send(DONE, b"".join(parts))
        channel.send(DONE, fd=channel.err)
    leave()


def make_shell():
    config = Config()
    config.HistoryManager.enabled = False
    config.InteractiveShell.display_page = True
    config.InteractiveShell.colors = "nocolor"
    shell = Shell.instance(config=config, displayhook_class=LastValue, display_pub_class=Publisher)
    shell.loop_runner = run_awaiting
    shell.display_formatter.active_types = shell.display_formatter.format_types
    shell.push({"exit": leave, "quit": leave}, interactive=False)
    shell.register_magic_function(lambda line: shell.system("pip " + line), "line", "pip")
    warnings.filterwarnings("ignore", "To exit: use")
    sys.meta_path.insert(0, InlineFigures())
    return shell


LOOP = asyncio.new_event_loop()
asyncio.set_event_loop(LOOP)
SHELL = make_shell()
