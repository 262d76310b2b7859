"""Results, and their text."""

import math
import statistics
from dataclasses import dataclass

from rig.client import Failed


def number(value):
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


@dataclass(frozen=True)
class Row:
    name: str
    value: float | None = None
    unit: str = ""
    p99: float | None = None
    ratio: float | None = None
    # Why there is no value.
    absence: str = ""


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[Row]
    base: str = ""

    @classmethod
    def against(cls, title, unit, samples, base, names, tails=True):
        """A row for each name. A subject's samples may be a reason for having none."""
        medians = {n: statistics.median(s) for n, s in samples.items() if not isinstance(s, str)}
        rows = []
        for name in names:
            if name not in medians:
                rows.append(Row(name, absence=samples[name]))
                continue
            p99 = sorted(samples[name])[math.ceil(0.99 * len(samples[name])) - 1] if tails else None
            ratio = medians[name] / medians[base] if medians.get(base) else None
            rows.append(Row(name, medians[name], unit, p99, ratio))
        return cls(title, rows, base)

    def cells(self):
        for row in self.rows:
            if row.absence:
                yield [f"{row.name}: {row.absence}", "", "", ""]
                continue
            p99 = "" if row.p99 is None else f"{number(row.p99)} {row.unit}"
            ratio = "" if row.ratio is None else f"{row.ratio:.2f}×"
            yield [row.name, f"{number(row.value)} {row.unit}", p99, ratio]


_HEADINGS = ["Median", "p99", "Ratio"]


def as_text(table):
    lines = [[table.title, *_HEADINGS], *([f"  {name}", *rest] for name, *rest in table.cells())]
    layout = "{:48}{:>17}{:>11}{:>8}"
    return "".join(layout.format(*line).rstrip() + "\n" for line in lines)


def as_markdown(tables):
    lines = [["", *_HEADINGS], ["---", "--:", "--:", "--:"]]
    for table in tables:
        lines += [[f"**{table.title}**", *[""] * len(_HEADINGS)], *table.cells()]
    return "".join(f"| {' | '.join(c.replace('|', '/') for c in line)} |\n" for line in lines)


def publish(measuring, markdown=None):
    """Prints each table as it comes, and returns them all."""
    tables = []
    try:
        for table in measuring:
            tables.append(table)
            print(as_text(table), flush=True)
    except Failed as failure:
        raise SystemExit(f"a measurement failed, in {failure}") from None
    if markdown:
        markdown.write_text(as_markdown(tables))
    return tables
