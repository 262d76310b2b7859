"""The benchmarks run and check their own results. Their figures are not judged here."""

import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def benchmark(name, words, *more):
    command = [sys.executable, BENCHMARKS / name, *words.split(), *more]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_comparison_writes_a_table_and_a_chart(tmp_path):
    table, chart = tmp_path / "table.md", tmp_path / "chart.svg"
    small = "exec read stream revoke --rounds 2 --mebibytes 1 --commands 2"
    printed = benchmark("compare.py", small, "--markdown", table, "--chart", chart)
    rows = [line for line in table.read_text().splitlines() if line.startswith("| oxios")]
    assert [bool(re.search(r"\| [\d.,-]+ (ms|MB)", row)) for row in rows] == [True] * 11
    # Whether or not they are installed.
    assert "nono-py" in printed and "sandlock" in printed
    assert "oxios, fresh sandbox" in ElementTree.parse(chart).getroot().itertext()


def test_the_proxy_is_compared_with_no_sandbox():
    printed = benchmark("compare.py", "network --rounds 1 --mebibytes 1")
    assert printed.count("curl, ") == 2 and printed.count("oxios, ") == 3


def test_growth_fills_homes_that_a_kernel_accepts():
    printed = benchmark("growth.py", "--rounds 1 --records 100 --steps 1 --files 50")
    assert printed.count("100 records") == printed.count("50 files") == 6


def test_paging_checks_what_it_times():
    assert benchmark("paging.py", "--scale 0.02 --rounds 1").count("× |") == 3


def test_the_audit_log_benchmark_checks_what_it_times():
    assert benchmark("audit.py", "--files 20 --records 40 --rounds 1").count("× |") == 9
