import pytest

import oxios


def texts(handle, space=None):
    return [memory.text for memory in handle.memory.list(space=space).memories]


def test_a_token_lists_its_own_spaces_and_those_beneath(boss, stranger, team):
    stranger.memory.write(text="note")
    for name in "ba":
        boss.space.create(name=f"{team}/{name}", description=name)
    first = boss.space.list(page_size=2)
    rest = boss.space.list(page_token=first.next_page_token)
    names = [space.name for space in (*first.spaces, *rest.spaces)]
    assert (names, rest.next_page_token) == ([team, f"{team}/a", f"{team}/b"], "")
    assert [s.description for s in boss.narrow(spaces=[f"{team}/b"]).space.list().spaces] == ["b"]
    with pytest.raises(oxios.Conflict):
        boss.space.create(name=f"{team}/a")
    with pytest.raises(oxios.NotFound):
        boss.memory.write(text="note", space=f"{team}/typo")


def test_a_refusal_is_the_same_whether_or_not_the_space_exists(boss, stranger, team):
    theirs, own = f"{team}/x", stranger.space.create(name=f"{team}-old/x").space.name

    def refusals():
        for attempt in (
            lambda: stranger.space.create(name=theirs),
            lambda: stranger.space.get(name=theirs),
            lambda: stranger.space.archive(name=theirs),
            lambda: stranger.space.restore(name=theirs),
            lambda: stranger.space.merge(source=theirs, target=own),
            lambda: stranger.space.merge(source=own, target=theirs),
        ):
            with pytest.raises(oxios.PermissionDenied) as error:
                attempt()
            yield str(error.value)

    before = list(refusals())
    boss.space.create(name=theirs)
    boss.memory.write(text="canary", space=theirs)
    assert list(refusals()) == before
    assert texts(boss, theirs) == ["canary"]


def test_an_archived_space_is_read_only_all_the_way_down_until_restored_from_above(boss, team):
    name = f"{team}/a"
    child = boss.narrow(spaces=[name])
    id = child.memory.write(text="kept").id
    child.space.create(name=f"{name}/deep")
    boss.space.archive(name=name)
    for attempt in (
        lambda: child.memory.write(text="more"),
        lambda: child.memory.forget(id=id),
        lambda: child.narrow(spaces=[f"{name}/new"]).memory.write(text="more"),
        lambda: child.space.restore(name=f"{name}/deep"),
        lambda: boss.space.merge(source=name, target=team),
    ):
        with pytest.raises(oxios.Conflict, match="archived"):
            attempt()
    with pytest.raises(oxios.PermissionDenied):
        child.space.restore(name=name)
    assert texts(child) == ["kept"] and child.space.get().space.archived
    boss.space.restore(name=name)
    child.memory.forget(id=id)


def test_no_token_can_close_the_space_that_it_shares_with_others(mint, boss, team):
    boss.space.create(name=f"{team}/mine")
    for attempt in (
        lambda: boss.space.archive(name=team),
        lambda: boss.space.merge(source=team, target=f"{team}/mine"),
    ):
        with pytest.raises(oxios.PermissionDenied, match="only beneath"):
            attempt()
    boss.memory.write(text="note")
    everywhere = mint("operator", spaces="*")
    with pytest.raises(oxios.InvalidRequest, match="every token starts there"):
        everywhere.space.archive(name="default")
    everywhere.space.archive(name=team)
    assert boss.space.get().space.archived


def test_a_merge_moves_every_memory_and_needs_the_rights_to_them(boss, team):
    child = boss.narrow(spaces=[source := f"{team}/a"])
    id = child.memory.write(text="first finding", tags=["x"]).id
    child.memory.write(text="second finding")
    boss.memory.write(text="older")
    for right in ("memory:read", "memory:write"):
        with pytest.raises(oxios.PermissionDenied, match="memory:"):
            boss.narrow(allow=["space:write", right]).space.merge(source=source, target=team)
    with pytest.raises(oxios.InvalidRequest, match="into itself"):
        boss.space.merge(source=source, target=source)
    assert boss.space.merge(source=source, target=team).moved == 2
    assert texts(boss) == ["second finding", "first finding", "older"]
    assert [m.id for m in boss.memory.search(query="finding", tags=["x"]).memories] == [id]
    assert not child.memory.search(query="finding").memories
    assert [(s.memories, s.archived) for s in boss.space.list().spaces] == [(3, False), (0, True)]
    with pytest.raises(oxios.NotFound):
        child.memory.read(id=id)
