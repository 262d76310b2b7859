"""One guest keeps swapping a folder for links, while another reads and launches through it."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import oxios
from harness import PYTHON, eventually

ATTEMPTS = int(os.environ.get("SOAK_RACES", 120))
SWAPPER = """
import ctypes, os, time
exchange = ctypes.CDLL(None).renameat2
while True:
    for link in (b"to-outside", b"to-outside", b"to-hidden", b"to-hidden"):
        assert exchange(-100, b"box", -100, link, 2) == 0
        time.sleep(0.001 if os.path.isdir("box") and not os.path.islink("box") else 0.0002)
"""


def test_swapping_a_folder_for_a_link_never_leads_to_a_canary(mint, workspace, probes):
    outside = workspace.parent / "outside"
    for folder in (workspace / "box", workspace / "hidden", outside):
        folder.mkdir()
        (folder / "file").write_text("inside" if folder.name == "box" else "canary")
    (workspace / "to-outside").symlink_to(outside)
    (workspace / "to-hidden").symlink_to("hidden")
    whole = mint(read=[probes], hide=["./hidden"])
    # Here the swapped folder is what gets mounted.
    part = whole.narrow(read=["box", probes])
    file = workspace / "box" / "file"

    def launch(handle, program, path=file, **options):
        return handle.exec.run(argv=[probes / program, "r", path], **options).stdout.decode()

    ways = {
        "read": lambda: whole.files.read(path=file).text,
        "read, narrowed": lambda: part.files.read(path=file).text,
        "search": lambda: "".join(m.text for m in whole.files.grep(pattern=".", path=file).matches),
        "launch in it": lambda: launch(whole, "probe", "file", cwd="box"),
        "launch, narrowed": lambda: launch(part, "probe"),
        "Wasm, narrowed": lambda: launch(part, "probe.wasm"),
    }
    # The control: undisturbed, each way reaches the file.
    assert {way().strip() for way in ways.values()} == {"inside"}

    def attempt(number):
        name = list(ways)[number % len(ways)]
        try:
            return name, ways[name]().strip() or "refused"
        except (oxios.PermissionDenied, oxios.InvalidRequest, oxios.NotFound, oxios.Conflict):
            return name, "refused"

    whole.processes.start(argv=[PYTHON, "-c", SWAPPER], timeout_seconds=7200)
    eventually(lambda: (workspace / "box").is_symlink())
    with ThreadPoolExecutor(2) as pool:
        seen = Counter(pool.map(attempt, range(ATTEMPTS)))
    print("", *(f"{name}, {text}: {n}" for (name, text), n in sorted(seen.items())), sep="\n")
    assert {text for _, text in seen} == {"inside", "refused"}
    # It was swapping to the end.
    eventually(lambda: (workspace / "box").is_symlink())
    eventually(lambda: not (workspace / "box").is_symlink())
