"""Measures the agent's retriever: recall@8, and the time of a lexical query over 10,000 entries.

TOOLS.json maps each tool's name to its description. QUERIES.csv has a header, then rows of a query
and its right tool. The last line printed is JSON; "hybrid" is null without the embeddings extra.
"""

import argparse
import csv
import hashlib
import json
import random
import statistics
import sys
import time
from pathlib import Path

from oxios import OxiosError
from oxios.agent import Capability, ToolRetriever
from oxios.agent.retrieval import Index, load_embedder

ENTRIES = 10_000


def is_held_out(query):
    """Half of any set of queries, whatever their order. Choose nothing by its results on these."""
    return hashlib.sha256(query.encode()).digest()[0] % 2 == 1


def recall(retriever, tools, queries):
    capabilities = [Capability(name, "program", text) for name, text in tools.items()]
    found = (
        right in [hit.name for hit in retriever.rank(capabilities, query)]
        for query, right in queries
    )
    return round(statistics.fmean(found), 4)


def print_speed(tools, queries):
    """The entries are made of the descriptions' own words, at their own frequencies."""
    chance, words = random.Random(0), " ".join(tools.values()).split()
    length = max(1, len(words) // len(tools))
    index = Index({str(n): " ".join(chance.choices(words, k=length)) for n in range(ENTRIES)})
    times = []
    for query, _ in queries[:500]:
        started = time.perf_counter()
        index.search(query)
        times.append((time.perf_counter() - started) * 1000)
    times.sort()
    median, tail = (times[int(len(times) * share)] for share in (0.5, 0.99))
    print(f"a lexical query over {ENTRIES} entries: median {median:.1f} ms, p99 {tail:.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", metavar="TOOLS.json", type=Path)
    parser.add_argument("queries", metavar="QUERIES.csv", type=Path)
    parser.add_argument("--embedder", default="minilm", help="minilm, mpnet or a folder")
    parser.add_argument("--rows", choices=("all", "tuning", "held-out"), default="all")
    arguments = parser.parse_args()
    try:
        tools = json.loads(arguments.tools.read_bytes())
        with arguments.queries.open(encoding="utf-8-sig", newline="") as file:
            queries = [(query, right) for query, right in filter(None, csv.reader(file))][1:]
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if arguments.rows != "all":
        queries = [row for row in queries if is_held_out(row[0]) == (arguments.rows == "held-out")]
    if not (isinstance(tools, dict) and tools and queries):
        parser.error("it needs at least one tool and one query")

    print(f"{len(tools)} tools, {len(queries)} queries")
    print_speed(tools, queries)
    scores = {"lexical": recall(ToolRetriever(), tools, queries), "hybrid": None}
    try:
        scores["hybrid"] = recall(ToolRetriever(load_embedder(arguments.embedder)), tools, queries)
    except OxiosError as error:
        print(error, file=sys.stderr)
    print(json.dumps(scores))


if __name__ == "__main__":
    main()
