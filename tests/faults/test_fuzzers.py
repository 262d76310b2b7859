"""The fuzzers still run. `make fuzz` is the search."""

import subprocess
import sys
from pathlib import Path

FUZZ = Path(__file__).parents[2] / "fuzz"
EACH_SEED = """
import importlib, sys
for target in map(importlib.import_module, sys.argv[1:]):
    print(len([*map(target.check, target.SEEDS)]))
"""


def test_each_fuzzer_passes_its_own_seeds():
    names = [file.stem for file in FUZZ.glob("fuzz_*.py")]
    counts = subprocess.check_output([sys.executable, "-c", EACH_SEED, *names], cwd=FUZZ).split()
    assert len(counts) == len(names) > 10 and all(map(int, counts))
