"""Times memory.search, from a client, in a space of 100,000 memories.

The memories are lines of the standard library's comments and docstrings, joined in threes. The
yardstick is SQLite FTS5's own BM25 ranking of the same terms, in this process. Agreement is the
share of the ten results that would still be there if the kernel scored every match.
"""

import argparse
import os
import random
import re
import sqlite3
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import oxios
from oxios.agent.retrieval import load_embedder
from oxios_server.core.home import Home
from oxios_server.domains.memory import search
from oxios_server.domains.memory.knowledge import Knowledge
from oxios_server.domains.memory.memories import new_memory
from oxios_server.domains.memory.store import Filter
from oxios_server.domains.memory.store.database import Database
from oxios_server.domains.memory.text import terms_of

COMMON = ["file", "return", "object", "name", "value", "string", "method", "class", "use", "module"]


def prose():
    files = sorted(Path(os.__file__).parent.glob("*.py"))
    lines = (line.strip(' #"') for file in files for line in file.read_text().splitlines())
    return sorted({line for line in lines if re.fullmatch(r"([A-Za-z]+[,.]? ){6,}\S+", line)})


def fill(knowledge, texts):
    """Straight into the store. Returns the yardstick's index."""
    memories = [new_memory("default", text, Filter(), 0.5, "") for text in texts]
    for start in range(0, len(memories), 10_000):
        knowledge.memories.add(memories[start : start + 10_000], payer=str(start))
    embedder = load_embedder()
    while embedder and knowledge.memories.unembedded("default", embedder.name, 1):
        knowledge.meaning.catch_up(embedder, "default")
    db = sqlite3.connect(":memory:")
    db.execute("""CREATE VIRTUAL TABLE plain USING fts5(terms, tokenize="ascii tokenchars '*'")""")
    db.executemany("INSERT INTO plain VALUES (?)", [(memory.terms,) for memory in memories])
    return db


def milliseconds(function, *arguments, clock=time.perf_counter, **options):
    started = clock()
    function(*arguments, **options)
    return (clock() - started) * 1000


def cpu_milliseconds(knowledge, query):
    """The search alone, which other work on the machine does not lengthen."""
    return milliseconds(
        search.scored,
        knowledge,
        "default",
        query,
        Filter(),
        load_embedder(),
        clock=time.thread_time,
    )


def agreement(knowledge, query):
    def best():
        hits = search.scored(knowledge, "default", query, Filter(), load_embedder)
        return sorted(score for score, _ in hits)[-10:]

    found = best()
    with mock.patch.multiple(search, _POSTINGS=10**9, _SHORTLIST=10**9):
        exact = best()
    return sum(score >= exact[0] for score in found) / len(exact) if exact else 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memories", type=int, default=100_000)
    parser.add_argument("--queries", type=int, default=40)
    arguments = parser.parse_args()
    lines, choose = prose(), random.Random(0)
    kinds = {
        "one word": lambda: max(choose.choice(lines).split(), key=len),
        "a sentence": lambda: choose.choice(lines),
        "four very common words": lambda: " ".join(choose.sample(COMMON, 4)),
        "a paragraph": lambda: " ".join(choose.sample(lines, 8)),
    }
    with tempfile.TemporaryDirectory() as scratch:
        knowledge = Knowledge.on(Database(Home(f"{scratch}/home")))
        texts = [" ".join(choose.sample(lines, 3)) for _ in range(arguments.memories)]
        db = fill(knowledge, texts)
        plain = "SELECT rowid FROM plain WHERE plain MATCH ? ORDER BY rank LIMIT 10"
        print("| Query | Median, ms | 95th percentile | CPU, ms | × FTS5 | Agreement |")
        print("|---|---|---|---|---|---|")
        with oxios.local("standard", workspace=scratch, home=f"{scratch}/home") as kernel:
            assert kernel.memory.search(query=texts[0]).memories[0].text == texts[0]
            for name, make in kinds.items():
                queries = [q for q in (make() for _ in range(arguments.queries)) if terms_of(q)]
                ours, theirs = [], []
                for query in queries:
                    ours.append(milliseconds(kernel.memory.search, query=query))
                    either = " OR ".join(f'"{term}"' for term in set(terms_of(query)))
                    theirs.append(milliseconds(db.execute, plain, (either,)))
                median, high = statistics.median(ours), statistics.quantiles(ours, n=20)[-1]
                ratio = median / statistics.median(theirs)
                same = statistics.mean(agreement(knowledge, query) for query in queries[:8])
                cpu = statistics.median(cpu_milliseconds(knowledge, query) for query in queries)
                times = f"{median:.0f} | {high:.0f} | {cpu:.0f}"
                print(f"| {name} | {times} | {ratio:.2f} | {same:.0%} |", flush=True)


if __name__ == "__main__":
    main()
