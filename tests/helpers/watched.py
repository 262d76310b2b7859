"""The `oxios` command, noting in a folder what each of its processes imports, opens and starts."""

import json
import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path


class Notes:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.command = [sys.executable, "-P", __file__, str(folder)]

    def add(self, kind, value):
        with open(self.folder / kind, "a") as file:
            file.write(json.dumps([os.getpid(), value]) + "\n")

    def read(self, kind):
        file = self.folder / kind
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [json.loads(line) for line in lines]

    def imports(self, pid):
        return {name for by, name in self.read("imports") if by == pid}

    def key_holders(self):
        return {pid for pid, _ in self.read("keys")}

    def helpers(self, module):
        return [each for _, each in self.read("helpers") if each["spec"]["module"].endswith(module)]

    @contextmanager
    def holding(self, module):
        """Meanwhile, each new helper for that module is stopped as it starts."""
        (self.folder / "hold").write_text(module)
        try:
            yield
        finally:
            (self.folder / "hold").unlink()


def main():
    notes, seen = Notes(sys.argv.pop(1)), set()

    def hear(event, arguments):
        if event == "import" and (name := arguments[0].partition(".")[0]) not in seen:
            seen.add(name)
            notes.add("imports", name)
        elif event == "open" and "keys.json" in str(arguments[0]):
            notes.add("keys", None)

    sys.addaudithook(hear)
    # A forked process has all that its parent had loaded.
    os.register_at_fork(after_in_child=lambda: [notes.add("imports", name) for name in seen])
    from oxios_sandbox import helper
    from oxios_server import cli

    def start(spec, hidden, real=helper.start):
        process, control = real(spec, hidden)
        if (hold := notes.folder / "hold").exists() and spec.module.endswith(hold.read_text()):
            process.send_signal(signal.SIGSTOP)
        notes.add("helpers", {"pid": process.pid, "spec": vars(spec)})
        return process, control

    helper.start = start
    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
