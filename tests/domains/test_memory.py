import signal

import pytest

import oxios
from harness import Server


def found(handle, query, **options):
    return [memory.text for memory in handle.memory.search(query=query, **options).memories]


def test_what_one_token_writes_another_in_its_space_can_recall(mint, boss, team):
    text = "Deploys run on Fridays.\n\0 é"
    id = boss.memory.write(text=text, type="episode", tags=["ops"], importance=0).id
    reader = mint("standard", spaces=team)
    memory = reader.memory.read(id=id).memory
    assert (memory.text, memory.type, memory.tags) == (text, "episode", ["ops"])
    assert (memory.importance, memory.space, memory.token_id) == (0, team, boss.token.id)
    assert found(reader, "when do we deploy?") == found(reader, "ops") == [text]
    boss.memory.forget(id=id)
    assert found(reader, "deploy") == [] == list(reader.memory.list().memories)


def test_a_token_that_names_no_space_is_in_the_default_one(mint, boss, team):
    assert mint("operator").memory.write(text=team).space == "default"
    assert team in found(mint("standard"), team)
    assert found(boss, team) == []


def test_an_id_reaches_nothing_outside_the_tokens_spaces_and_tells_nothing(boss, stranger, team):
    id = boss.memory.write(text="canary").id
    for method in (stranger.memory.read, stranger.memory.forget):
        errors = set()
        for asked in (id, "0" * len(id)):
            with pytest.raises(oxios.NotFound) as error:
                method(id=asked)
            errors.add(str(error.value).replace(asked, ""))
        assert len(errors) == 1
    with pytest.raises(oxios.PermissionDenied, match=f"--space {team}"):
        stranger.memory.search(query="canary", space=team)
    with pytest.raises(oxios.PermissionDenied):
        stranger.memory.write(text="planted", space=team)
    assert found(stranger, "canary") == found(boss.narrow(spaces=[]), "canary") == []
    assert found(boss, "canary planted") == ["canary"]


def test_a_token_in_two_spaces_searches_both_and_must_say_where_it_writes(boss, team):
    both = boss.narrow(spaces=[f"{team}/a", f"{team}/b"])
    with pytest.raises(oxios.InvalidRequest, match="name the space"):
        both.memory.write(text="note")
    for name in "ab":
        both.memory.write(text=f"note {name}1", space=f"{team}/{name}")
    assert sorted(found(both, "note")) == ["note a1", "note b1"]
    assert found(boss, "note") == []
    assert found(boss, "note", space=f"{team}/a") == ["note a1"]


def test_rare_words_and_importance_rank_higher(boss):
    boss.memory.write(text="server backup", importance=1)
    for text in ("postgres tuning", "server restart", "server logs"):
        boss.memory.write(text=text)
    assert found(boss, "postgres server", limit=3) == [
        *("postgres tuning", "server backup", "server logs")
    ]


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("배포는 금요일에 한다", "배포"),
        ("数据库每天备份", "备份"),
        ("A tradução está pronta", "traducao"),
        ("call parseConfig first", "config"),
        ("near the end", 'NEAR( "end* -:^'),
    ],
)
def test_search_takes_any_language_and_no_operators(boss, text, query):
    boss.memory.write(text=text)
    boss.memory.write(text="unrelated")
    assert found(boss, query) == [text]


def test_pages_and_filters_miss_nothing(boss):
    for n in range(7):
        boss.memory.write(
            text=f"note {n}", tags=["all", f'"{n % 2}'], type="fact" * (n < 6) or "episode"
        )

    def listed(**only):
        texts, token = [], None
        while token != "":
            page = boss.memory.list(page_size=2, page_token=token, **only)
            texts, token = texts + [m.text[-1] for m in page.memories], page.next_page_token
        return "".join(texts)

    assert listed() == "6543210"
    assert listed(tags=["all", '"0']) == "6420"
    assert listed(tags=['"0'], type="fact") == "420"
    assert found(boss, "note", type="episode") == ["note 6"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"text": " "}, "blank"),
        ({"text": "é" * 8193}, "at most 16384"),
        ({"type": "facts"}, "did you mean 'fact'"),
        ({"importance": float("nan")}, "from 0 to 1"),
        ({"tags": ["t"] * 17}, "at most 16"),
        ({"space": "*"}, "one space"),
        ({"space": "a/../b"}, "not a space"),
    ],
)
def test_bad_input_is_named_and_stores_nothing(boss, fields, cause):
    with pytest.raises(oxios.InvalidRequest, match=cause):
        boss.memory.write(**{"text": "note", **fields})
    assert boss.space.get().space.memories == 0


def test_no_token_is_stored_and_no_text_is_audited(server, boss):
    boss.memory.write(text=f"canary {boss.token.reveal()}")
    assert found(boss, "canary") == ["canary oxios_cap_[redacted]"]
    assert "canary" not in str(server.audit(boss))


def test_a_crash_loses_no_memory_persona_or_budget(home, workspace):
    with Server(home) as first:
        handle = first.mint("supervisor", workspace=workspace)
        handle.memory.write(text="durable")
        handle.persona.create(name="p")
        handle.persona.set_active(name="p")
        child = handle.narrow()
        handle.budget.set(token_id=child.tokens.inspect().id, budget={"calls": 0})
        first.stop(signal.SIGKILL)
    assert (home / "knowledge.db").stat().st_mode & 0o077 == 0
    with oxios.local(home=home, workspace=workspace) as second:
        assert found(second.with_token(handle.token), "durable") == ["durable"]
        assert second.with_token(handle.token).persona.get().persona.name == "p"
        with pytest.raises(oxios.BudgetExceeded):
            second.with_token(child.token).memory.list()
