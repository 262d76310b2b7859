import re

from clients.supplies import ROOT
from oxios import errors


def test_the_manual_lists_every_reason_with_its_status():
    page = (ROOT / "docs/clients.md").read_text(encoding="utf-8")
    documented = {
        reason: status.strip("`").replace("the same", reason)
        for reasons, status in re.findall(r"^\| (`[A-Z_`, ]+) \| (.*?) \|", page, re.MULTILINE)
        for reason in re.findall(r"\w+", reasons)
    }
    kinds = [kind for kind in vars(errors).values() if hasattr(kind, "reason")]
    assert documented == {kind.reason: kind.code for kind in kinds}
