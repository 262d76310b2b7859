"""Fuzzes one parser with atheris: `python fuzz/run.py NAME [SECONDS]`.

A target is a module here with SEEDS, WORDS and `check(data)`, which returns if the input parsed or
raised the parser's declared error. Anything else is a finding. The run goes on after one, keeps an
input for each place that raised, and exits 1 at the end.
"""

import importlib
import os
import shutil
import subprocess
import sys
import traceback
from pathlib import Path

OWN = ["oxios", "oxios_policies", "oxios_sandbox", "oxios_server"]
# Coverage of these guides the search through the outer syntax.
GUIDES = ["h11", "tomllib", "yaml", "pathspec"]


def fuzz(name, seconds, work):
    import atheris

    # The threads of a real kernel would make the coverage of each input differ.
    left_out = ["oxios.v1", *["oxios_server", "oxios_sandbox"] * (name == "e2b")]
    with atheris.instrument_imports(include=OWN + GUIDES, exclude=left_out):
        target = importlib.import_module(f"fuzz_{name}")
        # Some of the parsers import lazily.
        for seed in target.SEEDS:
            target.check(seed)
    for number, seed in enumerate(target.SEEDS):
        (work / "corpus" / f"seed-{number}").write_bytes(seed)
    words = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in target.WORDS)
    (work / "words").write_text("".join(f'"{word}"\n' for word in words))

    def check(data):
        try:
            target.check(data)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            if not (found := work / "findings" / place).exists():
                found.write_bytes(data)
                traceback.print_exc()

    options = [f"-max_total_time={seconds}", "-max_len=4096", "-timeout=10", "-print_final_stats=1"]
    places = [f"-dict={work}/words", f"-artifact_prefix={work}/findings/", str(work / "corpus")]
    atheris.Setup([sys.argv[0], *options, *places], check)
    atheris.Fuzz()


def main(name, seconds="600"):
    work = Path(__file__).resolve().parent / "work" / name
    if os.environ.get("FUZZ_CHILD"):
        return fuzz(name, seconds, work)
    shutil.rmtree(work / "findings", ignore_errors=True)
    for folder in ("corpus", "findings", "tmp"):
        (work / folder).mkdir(parents=True, exist_ok=True)
    # libFuzzer ends its process without returning, so the verdict is given from outside it.
    with (work / "log").open("w") as log:
        env = {**os.environ, "FUZZ_CHILD": "1", "TMPDIR": str(work / "tmp")}
        child = subprocess.run([sys.executable, __file__, name, seconds], env=env, stderr=log)
    shutil.rmtree(work / "tmp")
    _, counted, rest = (work / "log").read_text(errors="replace").partition("executed_units:")
    findings = sorted((work / "findings").iterdir())
    print(f"{name}: {rest.split()[0] if counted else 0} executions, {len(findings)} findings")
    if failed := bool(findings or child.returncode):
        print(*findings, f"see {work / 'log'}", sep="\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
