import pytest


@pytest.fixture
def recorded(mint):
    return mint(record_changes=True)


@pytest.fixture
def changes(server, workspace):
    """`changes(handle)` gives what its records have named since it was last asked."""
    seen = set()

    def new(handle):
        found = {}
        for record in server.audit(handle):
            if record["event"] != "changes" or record["time"] in seen:
                continue
            seen.add(record["time"])
            for action in ("created", "changed", "deleted"):
                for path in record.get(action, ()):
                    found[path.removeprefix(f"{workspace}/")] = action
            for each in record.get("left_out", ()):
                place = each["folder"].removeprefix(f"{workspace}/"), each["reason"]
                found[place] = each.get("count")
        return found

    return new
