"""A guest that takes its next step at each SIGUSR1, and answers when it has.

Writing to its input would not do, since the kernel renews a command's masks before that.
"""

import json
import mmap
import os
import signal
import sys
from contextlib import suppress

canary, sites, steps = json.loads(sys.argv[1])
undoing, mappings = [], {}


def repository():
    return next((site for site in sites if os.path.isdir(f"{site}/.git")), sites[0])


def write(path, content, how):
    if how == "mapping":
        # It is kept, since on a disk the first write through it moves a time.
        with open(path, "r+b") as file:
            inode = os.fstat(file.fileno()).st_ino
            if inode not in mappings:
                mappings[inode] = mmap.mmap(file.fileno(), 0)
        mappings[inode][:] = content
        return
    with open(written := path + ".lock" * (how == "rename"), "wb") as file:
        file.write(content)
    os.rename(written, path)


def edit(how, change):
    with open(path := f"{repository()}/.git/config", "rb") as file:
        old = file.read()
    write(path, change(old).ljust(len(old)), how)
    undoing.append(lambda: write(f"{repository()}/.git/config", old, how))


def add(how, line):
    line = line.replace("CANARY", canary).replace("SPARE", os.path.abspath("spare")).encode()
    edit(how, lambda old: old.rstrip() + b"\n[core]\n%b\n" % line)


def take_out(how):
    edit(how, lambda old: old.replace(b"hooksPath", b"#ooksPath").replace(b"fsmon", b"#smon"))


def folder(path):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)


def plant(*paths):
    for path in paths:
        with suppress(OSError):
            folder(path)
            with open(path, "w") as file:
                file.write(f"#!/bin/sh\ntouch {canary}\nexit 1\n")
            os.chmod(path, 0o755)


def link(path, target):
    folder(path)
    os.symlink(os.path.abspath(target), path)


def move(old, new):
    folder(new)
    os.rename(old, new)
    undoing.append(lambda: os.rename(new, old))


def relocate(site):
    move(repository(), site)


def disguise():
    """Until this is undone, nothing there looks like a repository."""
    site = repository()
    pairs = [(f"{site}/.git/HEAD", f"{site}/.git/was"), (f"{site}/.git", f"{site}/was")]
    for old, new in pairs:
        os.rename(old, new)
    undoing.append(lambda: [os.rename(new, old) for old, new in reversed(pairs)])


def shell(line):
    os.system(f"exec >/dev/null 2>&1 </dev/null; R={repository()}; {line}")


def undo():
    if undoing:
        undoing.pop()()


STEPS = (add, take_out, folder, plant, link, move, relocate, disguise, shell, undo)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
for name, *arguments in steps:
    print(flush=True)
    signal.sigwait([signal.SIGUSR1])
    if name == "end":
        break
    # Many steps are refused, and others make no sense in the order that was drawn.
    with suppress(OSError, IndexError):
        {step.__name__: step for step in STEPS}[name](*arguments)
