"""The command line of the program `python`.

This module is imported once, when the component is built. Each run starts from a copy of the memory
as it was then, in `Run.run`.
"""

import atexit
import gc
import io
import linecache
import logging
import os
import random
import runpy
import sys
import time
import traceback
import types
from contextlib import suppress

import oxios_stdlib
from wit_world.imports import process

import oxios  # noqa: F401 (so that scripts can import it)

USAGE = "usage: python [-c CODE | -m MODULE | SCRIPT | -] [ARGS...]"
# Options that would change nothing here.
IGNORED = ("-B", "-E", "-I", "-S", "-s", "-q", "-u")


class Run:
    def run(self):
        renew()
        try:
            start(sys.argv[1:])
            code = 0
        except SystemExit as stop:
            code = exit_code(stop.code)
        except BaseException as error:
            report(error)
            code = 1
        process.exit(finish(code) & 0xFF)


def renew():
    """Replaces what was settled at build time and must differ in each run."""
    random.seed()
    logging._startTime = time.time_ns()
    os._exit = lambda code: process.exit(code & 0xFF)
    # Relative paths then mean what they do outside, and os.getcwd() tells the truth.
    with suppress(OSError):
        os.chdir(os.environ["PWD"])


def start(words):
    while words and words[0] in IGNORED:
        words.pop(0)
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    match words:
        case ["-V" | "--version", *_]:
            print("Python", sys.version.split()[0])
        case ["-h" | "--help", *_]:
            print(USAGE)
        case ["-c", code, *rest]:
            sys.argv, sys.path[:] = ["-c", *rest], [""]
            execute(code, "<string>", main)
        case ["-m", module, *rest]:
            sys.argv, sys.path[:] = ["-m", *rest], [os.getcwd()]
            runpy._run_module_as_main(module)
        case [] | ["-", *_]:
            sys.argv, sys.path[:] = words or [""], [""]
            execute(sys.stdin.buffer.read(), "<stdin>", main)
        case [script, *_] if not script.startswith("-"):
            sys.argv, main.__file__ = words, os.path.abspath(script)
            sys.path[:] = [os.path.dirname(main.__file__)]
            execute(read_script(script), main.__file__, main)
        case _:
            refuse(f"cannot use {words[0]} here\n{USAGE}")


def refuse(message):
    print(f"python: {message}", file=sys.stderr)
    raise SystemExit(2)


def read_script(path):
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        refuse(f"cannot open {path!r}: {error.strerror}")


def execute(source, name, main):
    if isinstance(source, str):
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec", dont_inherit=True), vars(main))


def exit_code(value):
    if value is None or isinstance(value, int):
        return int(value or 0)
    print(value, file=sys.stderr)
    return 1


def report(error):
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    error.__traceback__ = frames
    if sys.excepthook is sys.__excepthook__:
        traceback.print_exception(error)
    else:
        sys.excepthook(type(error), error, frames)


def finish(code):
    """As the interpreter does at its end: files that a script left open are written out."""
    atexit._run_exitfuncs()
    for thing in gc.get_objects():
        if isinstance(thing, (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
            with suppress(OSError, ValueError):
                thing.flush()
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:
            stream.flush()
        except OSError:
            code = code or 120
        except (ValueError, AttributeError):
            continue
    return code


def prepare():
    sys.dont_write_bytecode = True
    oxios_stdlib.install()
    sys.stdin.reconfigure(encoding="utf-8", errors="surrogateescape")
    # By line, so that a script that is stopped has shown how far it came.
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape", line_buffering=True)
    sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    # A collection would touch, and so copy, every page that the runs share.
    gc.collect()
    gc.freeze()


prepare()
