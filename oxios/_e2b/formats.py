"""E2B's two formats for a value, a table's `data` and a figure's `chart`, and its packages.

This is never imported. Its text runs in the sandbox as each interpreter starts, on Python 3.8 or
later.
"""

import os
import re
import sys
from contextlib import suppress

from IPython import get_ipython
from IPython.core.formatters import BaseFormatter

MAX_VALUES = 200_000


def is_a(value, module, name):
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def plain(value):
    if is_a(value, "numpy", "datetime64"):
        return str(value.astype("datetime64[s]"))
    value = value.item() if is_a(value, "numpy", "generic") else value
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return value if isinstance(value, (int, float, str, list, dict, type(None))) else str(value)


def data(value):
    if is_a(value, "pandas", "DataFrame") and value.size <= MAX_VALUES:
        return {str(name): [plain(each) for each in column] for name, column in value.items()}
    return None


def chart(value):
    if not (is_a(value, "matplotlib.figure", "Figure") and value.axes):
        return None
    charts = [of_axes(axes) for axes in value.axes]
    title = value._suptitle and value._suptitle.get_text()
    if len(charts) == 1:
        return {**charts[0], "title": charts[0]["title"] or title}
    return {"type": "superchart", "title": title, "elements": charts}


def of_axes(axes):
    found = {"title": axes.get_title() or None, **of_axis("x", axes), **of_axis("y", axes)}
    for kind, read in KINDS.items():
        elements = read(axes)
        if elements and sum(len(each.get("points", "-")) for each in elements) <= MAX_VALUES:
            if kind == "bar" and axes.containers[0].orientation == "horizontal":
                for part in ("_label", "_unit"):
                    found["x" + part], found["y" + part] = found["y" + part], found["x" + part]
            return {**found, "type": kind, "elements": elements}
    return {**found, "type": "unknown", "elements": []}


def of_axis(name, axes):
    axis = getattr(axes, name + "axis")
    label, ticks = axis.get_label_text(), [float(tick) for tick in axis.get_ticklocs()]
    unit = re.search(r"\s\((.*?)\)|\[(.*?)\]", label)
    scale, locator = axis.get_scale(), type(axis.get_major_locator())
    if locator.__module__ == "matplotlib.dates":
        as_date = sys.modules["matplotlib.dates"].num2date
        scale, ticks = "datetime", [as_date(tick).isoformat() for tick in ticks]
    elif locator.__module__ == "matplotlib.category":
        scale = "categorical"
    facts = {"label": label or None, "unit": unit and (unit[1] or unit[2]), "scale": scale}
    facts.update(ticks=ticks, tick_labels=[text.get_text() for text in axis.get_ticklabels()])
    return {f"{name}_{key}": value for key, value in facts.items()}


def named(artist, default):
    label = artist.get_label()
    return default if not label or label.startswith("_") else label


def name_at(axis, place):
    names = dict(zip(axis.get_ticklocs(), axis.get_ticklabels()))
    near = [tick for tick in names if abs(tick - place) < 0.5]
    return names[min(near, key=lambda tick: abs(tick - place))].get_text() if near else str(place)


def slices(axes):
    return [
        {"label": each.get_label(), "angle": float(each.theta2 - each.theta1), "radius": each.r}
        for each in axes.patches
        if is_a(each, "matplotlib.patches", "Wedge")
    ]


def bars(axes):
    found = []
    for number, group in enumerate(axes.containers):
        if not is_a(group, "matplotlib.container", "BarContainer"):
            return []
        lying = group.orientation == "horizontal"
        for bar, value in zip(group, group.datavalues):
            label = name_at(axes.yaxis if lying else axes.xaxis, bar.get_center()[lying * 1])
            name = named(group, f"Group {number}")
            found.append({"label": label, "value": plain(value), "group": name})
    return found


def boxes(axes):
    """Matplotlib draws each as its outline, two whiskers, two caps, its median and its outliers."""
    drawn = axes.get_lines()
    shape = [2] * 5 if axes.patches else [5] + [2] * 5
    found = []
    for at in range(0, len(drawn), len(shape) + 1):
        parts = [line.get_xydata() for line in drawn[at : at + len(shape) + 1]]
        if len(parts) <= len(shape) or [len(part) for part in parts[:-1]] != shape:
            return []
        low, high, _, _, median, outliers = parts[-6:]
        along = int(low[0][0] == low[1][0])
        if not low[0][1 - along] == low[1][1 - along] == high[0][1 - along]:
            return []
        values = (low[1], low[0], median[0], high[0], high[1])
        names = ("min", "first_quartile", "median", "third_quartile", "max")
        box = {name: float(point[along]) for name, point in zip(names, values)}
        box["label"] = name_at(axes.xaxis if along else axes.yaxis, low[0][1 - along])
        found.append({**box, "outliers": [float(point[along]) for point in outliers]})
    return found


def series(artist, default, pairs):
    return {"label": named(artist, default), "points": [[plain(x), plain(y)] for x, y in pairs]}


def lines(axes):
    drawn = enumerate(axes.get_lines())
    return [series(line, f"Line {number}", zip(*line.get_data())) for number, line in drawn]


def dots(axes):
    return [
        series(each, f"Group {number}", each.get_offsets())
        for number, each in enumerate(axes.collections)
        if is_a(each, "matplotlib.collections", "PathCollection")
    ]


KINDS = {"pie": slices, "bar": bars, "box_and_whisker": boxes, "line": lines, "scatter": dots}


def add(name, read):
    class Formatter(BaseFormatter):
        def __call__(self, value):
            try:
                return read(value)
            except Exception:
                # The value still has its other formats.
                return None

    get_ipython().display_formatter.formatters[name] = Formatter()


def share_packages():
    """As with E2B, a script that this same Python runs finds what a cell finds."""
    lent = [path for path in sys.path if re.fullmatch("/oxios/.*/(ipython|packages)", path)]
    same = f"os.path.realpath(sys.executable) == {os.path.realpath(sys.executable)!r}"
    # It is on PYTHONPATH, in a sandbox with no image. Python skips this file in a venv.
    folder = "/dev/shm/.oxios/lib"
    with suppress(OSError):
        os.mkdir(folder)
        with open(folder + "/new", "w") as file:
            file.write(f"import os, sys\nif {same}:\n    sys.path += {lent!r}\n")
        os.rename(folder + "/new", folder + "/usercustomize.py")


share_packages()
add("e2b/data+json", data)
add("e2b/chart+json", chart)
