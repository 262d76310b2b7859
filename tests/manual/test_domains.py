import shutil
import sys

from manual.pages import ROOT, blocks


def test_the_clock_is_added_as_the_page_says(typed, workspace):
    for part in ("oxios", "oxios_server", "proto", "scripts", "docs"):
        shutil.copytree(ROOT / part, workspace / part)
    proto, handlers, commands = blocks("docs/domains.md")
    (workspace / "proto/oxios/v1/clock.proto").write_text(proto)
    (workspace / "oxios_server/domains/clock").mkdir()
    (workspace / "oxios_server/domains/clock/clock_handlers.py").write_text(handlers)
    commands = commands.replace("make generate", f"{sys.executable} scripts/generate.py")
    done = typed(f"set -e; export PYTHONPATH=$PWD\n{commands}")
    assert done.stdout.startswith("seconds: "), done.stderr
    assert "`clock.now`" in (workspace / "docs/tools.md").read_text()
