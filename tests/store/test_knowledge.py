"""What takes a small quota, a large space or a chosen embedder, and so no kernel."""

import sqlite3
from contextlib import closing

import pytest

import oxios
from oxios.agent.retrieval import Embedder
from oxios_policies.grant import Grant
from oxios_server.core.caller import Caller
from oxios_server.core.home import Home
from oxios_server.core.store import Link
from oxios_server.core.work import Stop, Work
from oxios_server.domains.memory import search
from oxios_server.domains.memory.knowledge import Knowledge
from oxios_server.domains.memory.memories import Memories, new_memory
from oxios_server.domains.memory.personas import Personas
from oxios_server.domains.memory.spaces import Spaces
from oxios_server.domains.memory.store import Capacity, Filter, Persona
from oxios_server.domains.memory.store.database import Database

ANY = Filter()


def caller(*ids, space="s"):
    return Caller(tuple(Link(id, "", "", {}) for id in ids), Grant(spaces=(space,)))


def memories(knowledge, *ids, space="s", embedder=None):
    who = caller(*ids, space=space)
    work = Work(None, who)
    return Memories(knowledge, who, work, Spaces(knowledge, who, work), lambda: embedder)


def fill(knowledge, texts, space="s"):
    knowledge.memories.add([new_memory(space, text, ANY, 0.5, "a") for text in texts], "a")


def found(knowledge, query, only=ANY, embedder=None):
    hits = memories(knowledge, "a", embedder=embedder).search("", query, only, 10)
    return [memory.text for memory in hits]


@pytest.mark.parametrize("quota", [Capacity(memories=2), Capacity(bytes=9)])
def test_narrowing_does_not_multiply_a_quota_and_forgetting_frees_it(database, knowledge, quota):
    database.capacity = quota
    first, _ = (memories(knowledge, "root", id).write("", "note", ANY, 0) for id in "ab")
    with pytest.raises(oxios.BudgetExceeded, match="at most"):
        memories(knowledge, "root", "c").write("", "note", ANY, 0)
    memories(knowledge, "other").write("", "note", ANY, 0)
    memories(knowledge, "other").forget(first.id)
    memories(knowledge, "root", "c").write("", "note", ANY, 0)


def test_spaces_and_personas_are_bounded_too(database, knowledge):
    database.capacity = Capacity(spaces=1, personas=1)
    memories(knowledge, "root", "a", space="s/a").write("", "note", ANY, 0)
    with pytest.raises(oxios.BudgetExceeded, match="1 spaces"):
        memories(knowledge, "root", "b", space="s/b").write("", "note", ANY, 0)
    first, second = (Personas(knowledge.personas, caller("root", id)) for id in "ab")
    first.create("p", {}, shared=False)
    with pytest.raises(oxios.BudgetExceeded, match="1 personas"):
        second.create("p", {}, shared=False)
    first.delete("p", shared=False)
    second.create("p", {}, shared=False)


def test_a_merge_that_would_not_fit_moves_nothing(database, knowledge):
    database.capacity = Capacity(memories_in_a_space=3)
    fill(knowledge, ["one", "two"])
    fill(knowledge, ["three", "four"], "target")
    with pytest.raises(oxios.BudgetExceeded, match="at most 3"):
        knowledge.memories.move("s", "target", "a", 1)
    assert sorted(found(knowledge, "one two")) == ["one", "two"]
    assert not knowledge.spaces.get("s").archived
    assert knowledge.spaces.get("target").memories == 2


def test_a_stopped_merge_loses_nothing_and_a_second_one_finishes_it(knowledge):
    fill(knowledge, [f"note {n}" for n in range(600)], "s/a")
    who = Caller(caller("a").links, Grant(spaces=("s",), allow=("memory:read", "memory:write")))
    work = Work(None, who)
    spaces, work.stopped = Spaces(knowledge, who, work), Stop.REVOKED
    with pytest.raises(oxios.TokenRevoked):
        spaces.merge("s/a", "s")
    left, work.stopped = spaces.get("s/a").memories, None
    assert 0 < left == spaces.merge("s/a", "s") < 600
    assert (spaces.get("s").memories, spaces.get("s/a").archived) == (600, True)


def test_scores_tell_nothing_of_other_spaces(knowledge):
    fill(knowledge, ["red apple", "green pear"])
    before = search.scored(knowledge, "s", "apple pear", ANY)
    fill(knowledge, ["apple pie and more"] * 20, "other")
    assert search.scored(knowledge, "s", "apple pear", ANY) == before != []


def test_an_old_match_is_found_among_more_than_a_search_reads(knowledge, monkeypatch):
    monkeypatch.setattr(search, "_POSTINGS", 50)
    fill(knowledge, ["red door", "rare red", *["red wall", "blue door"] * 300])
    assert found(knowledge, "red door")[0] == "red door"
    assert found(knowledge, "rare red door")[0] == "rare red"


def test_an_important_memory_does_not_drown_in_later_ones(knowledge):
    memories(knowledge, "a").write("", "red alert", ANY, 0.9)
    fill(knowledge, ["red wall"] * 300)
    assert found(knowledge, "red")[0] == "red alert"


def test_an_embedder_finds_by_meaning_also_what_was_stored_without_it(knowledge):
    def embed(texts):
        return [[1, 0] if {"cat", "kitten"} & {*text.split()} else [0, 1] for text in texts]

    fill(knowledge, ["a cat sleeps", "taxes are due"])
    fill(knowledge, ["a cat elsewhere"], "other")
    assert found(knowledge, "kitten") == []
    pets = Embedder("pets", embed)
    assert found(knowledge, "kitten", ANY, pets) == ["a cat sleeps"]
    new = memories(knowledge, "a", embedder=pets).write("", "that cat purrs", Filter("episode"), 1)
    assert found(knowledge, "kitten", ANY, pets) == ["that cat purrs", "a cat sleeps"]
    assert found(knowledge, "kitten", Filter("fact"), pets) == ["a cat sleeps"]
    memories(knowledge, "a").forget(new.id)
    knowledge.memories.move("other", "s", "a", 10)
    assert sorted(found(knowledge, "kitten", ANY, pets)) == ["a cat elsewhere", "a cat sleeps"]


def test_a_write_is_not_failed_by_an_embedder_that_dies_once_it_is_stored(knowledge):
    def dead(texts):
        raise oxios.Unavailable("its helper has ended")

    memories(knowledge, "a", embedder=Embedder("pets", dead)).write("", "a cat", ANY, 1)
    living = Embedder("pets", lambda texts: [[1, 0]] * len(texts))
    assert found(knowledge, "kitten", ANY, living) == ["a cat"]


def test_any_text_is_kept_whole_and_found(knowledge):
    word = "".join(f"{n:x}" for n in range(5000, 8000))
    texts = ["nul \0 and \1\2 stay", "100% of ? $1 :name", "東京 😀", word]
    fill(knowledge, texts)
    for query, text in zip(["nul", "100", "東京", word], texts, strict=True):
        assert found(knowledge, query) == [text]
    assert knowledge.memories.get("\0") is None
    assert knowledge.memories.remove(knowledge.memories.latest("s", ANY, None, 1)[0].id, "s")
    assert found(knowledge, word) == []


def test_names_are_paged_in_one_order_and_by_whole_levels(knowledge):
    names = ["a", "a-b", "a.b", "a/b", "a_b", "ab", "b"]
    for name in reversed(names):
        knowledge.spaces.create(name, "", "payer")
        knowledge.personas.create(Persona("", name), "payer")
    assert knowledge.spaces.names(["*"], "", 10) == knowledge.personas.names([""], "", 10) == names
    assert knowledge.spaces.names(["*"], "a.b", 2) == ["a/b", "a_b"]
    assert knowledge.spaces.names(["a", "b"], "", 10) == ["a", "a/b", "b"]


def test_an_archived_space_and_those_beneath_it_take_no_writes(knowledge):
    fill(knowledge, ["one"], "s/a")
    knowledge.spaces.create("s", "about", "a")
    with pytest.raises(oxios.Conflict, match="exists"):
        knowledge.spaces.create("s", "", "a")
    knowledge.spaces.set_archived("s", True)
    with pytest.raises(oxios.Conflict, match="archived"):
        fill(knowledge, ["two"], "s/a")
    knowledge.spaces.set_archived("s", False)
    fill(knowledge, ["two"], "s/a")
    assert knowledge.spaces.get("s/a").memories == 2


def test_the_nearest_owners_persona_wins_and_its_removal_deactivates_it(knowledge):
    personas = knowledge.personas
    for owner in ("", "near"):
        personas.create(Persona(owner, "p", f"of {owner}"), "payer")
    assert personas.get(["near", ""], "p").owner == "near"
    assert personas.get(["", "near"], "p").owner == ""
    assert personas.update("near", "p", {"role": "r"})
    personas.set_active("link", Persona("near", "p"))
    assert personas.active("link") == Persona("near", "p", "of near", "r")
    assert personas.delete("near", "p")
    assert personas.active("link") is None


def test_a_file_of_a_later_format_is_refused(home):
    knowledge = Knowledge.on(Database(Home(str(home))))
    with closing(sqlite3.connect(home / "knowledge.db")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(oxios.Unavailable, match="format 99"):
        found(knowledge, "note")
