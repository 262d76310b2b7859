"""Reads the manual's pages."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", *sorted(ROOT.glob("docs/*.md"))]
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def blocks(page, language=None):
    found = _FENCED.findall((ROOT / page).read_text("utf-8"))
    return [text for kind, text in found if language in (None, kind)]


def prose(page):
    return _FENCED.sub("", (ROOT / page).read_text("utf-8"))
