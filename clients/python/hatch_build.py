"""Builds the client from the same source as the whole of oxios."""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SharedSource(BuildHookInterface):
    def initialize(self, version, build_data):
        here = Path(self.root)
        # An unpacked sdist has its own copy.
        top = here if (here / "oxios").is_dir() else here.parents[1]
        build_data["force_include"][str(top / "oxios")] = "oxios"
        if self.target_name == "wheel":
            build_data["extra_metadata"][str(top / "LICENSE")] = "LICENSE"
        else:
            build_data["force_include"][str(top / "LICENSE")] = "LICENSE"
