"""The standard library, carried in the interpreter's memory.

Its files exist only while the component is built. The modules that most scripts use are imported
then, and cost nothing at a start. The rest are kept as source, and compiled when imported.
"""

import importlib
import importlib.util
import os
import sys

ROOT = "/python"
READY = """
    argparse base64 bisect collections contextlib copy csv dataclasses datetime decimal difflib
    encodings.ascii encodings.latin_1 encodings.utf_8_sig fnmatch fractions functools glob hashlib
    heapq importlib.util inspect itertools json linecache logging math operator pathlib pkgutil
    pprint random re runpy shlex shutil statistics string struct tempfile textwrap tomllib traceback
    typing urllib.parse warnings _strptime
"""
# These need a display, a terminal or processes.
USELESS = {"curses", "ensurepip", "idlelib", "tkinter", "turtledemo", "venv", "__pycache__"}


class Library:
    """A finder and a loader."""

    def __init__(self):
        self.sources = {}
        for folder, folders, names in os.walk(ROOT):
            folders[:] = set(folders) - USELESS
            for path in (f"{folder}/{name}" for name in names if name.endswith(".py")):
                with open(path, "rb") as file:
                    self.sources[path] = file.read()

    def path_of(self, name):
        stem = f"{ROOT}/{name.replace('.', '/')}"
        return next((p for p in (f"{stem}/__init__.py", f"{stem}.py") if p in self.sources), None)

    def find_spec(self, name, path=None, target=None):
        if not (origin := self.path_of(name)):
            return None
        inside = [os.path.dirname(origin)] if origin.endswith("/__init__.py") else None
        return importlib.util.spec_from_file_location(
            name, origin, loader=self, submodule_search_locations=inside
        )

    def is_package(self, name):
        return self.path_of(name).endswith("/__init__.py")

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        exec(self.get_code(module.__spec__.name), vars(module))

    def get_code(self, name):
        path = self.path_of(name)
        return compile(self.sources[path], path, "exec", dont_inherit=True)

    def get_source(self, name):
        return importlib.util.decode_source(self.sources[self.path_of(name)])


def install():
    # Last, so that a script's own modules come first, as they would with files.
    sys.meta_path.append(Library())
    sys.path.clear()
    sys.path_importer_cache.clear()
    for name, module in sys.modules.items():
        if name != "os.path" and hasattr(module, "__path__") and sys.meta_path[-1].path_of(name):
            module.__path__ = []
    for name in READY.split():
        importlib.import_module(name)
