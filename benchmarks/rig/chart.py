"""The comparisons as bars in SVG. Each panel has its own scale, which starts at zero."""

from html import escape

from rig.report import number

_WIDTH, _NAMES, _BARS, _LINE = 760, 300, 330, 22
_OURS, _THEIRS, _INK, _FAINT = "#1f6feb", "#afb8c1", "#1f2328", "#59636e"


def _text(x, y, text, more=""):
    return f'<text x="{x:.0f}" y="{y}" {more}>{escape(text)}</text>'


def _panel(table, rows, top):
    better = "longer" if rows[0].unit.endswith("/s") else "shorter"
    yield _text(16, top, table.title, 'font-weight="bold"')
    yield _text(_NAMES + 8, top, f"median; {better} is better", f'fill="{_FAINT}"')
    longest = max(row.value for row in rows) or 1
    for place, row in enumerate(rows, 1):
        y, width = top + place * _LINE, _BARS * row.value / longest
        colour = _OURS if row.name.startswith("oxios") else _THEIRS
        yield _text(_NAMES, y, row.name, 'text-anchor="end"')
        box = f'x="{_NAMES + 8}" y="{y - 12}" width="{width:.1f}" height="15"'
        yield f'<rect {box} fill="{colour}"/>'
        yield _text(_NAMES + 14 + width, y, f"{number(row.value)} {row.unit}")


def as_svg(tables):
    parts, top = [], 28
    for table in tables:
        if table.base and (rows := [row for row in table.rows if not row.absence]):
            parts += _panel(table, rows, top)
            top += (len(rows) + 1) * _LINE + 14
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{top - 16}"'
            f' font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{_INK}">',
            "<title>oxios beside its peers</title>",
            # Its own ground, for pages with a dark one.
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
