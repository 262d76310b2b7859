import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import oxios
from oxios.agent.retrieval import Embedder, Index, load_embedder

TEXTS = {
    "pdf": "pdfMerger: merges several PDF documents into one",
    "resize": "resize_image: scales pictures",
    "issues": "GitHub: opens and closes issues",
    "clima": "Mostra a previsão do tempo para uma cidade",
    "tradutor": "Tradução de textos entre idiomas",
    "imagens": "Converte imagens para outros formatos",
    "날씨": "도시의 날씨를 알려줍니다",
    "번역": "문서를 다른 언어로 번역합니다",
    "도서": "책을 검색합니다",
    "地图": "在地图上查找路线",
}
QUERIES = {
    "merging a document": "pdf",
    "I need a merger": "pdf",
    "resized images": "resize",
    "github": "issues",
    "qual a previsao para amanha": "clima",
    "quero traduzir um texto": "tradutor",
    "converter uma imagem": "imagens",
    "내일 서울 날씨는 어때": "날씨",
    "이 편지를 영어로 번역해 줘": "번역",
    "책 찾아줘": "도서",
    "查路线": "地图",
}


def keys(index, query):
    return [hit.key for hit in index.search(query)]


@pytest.mark.parametrize("query", QUERIES)
def test_a_query_finds_its_text_in_another_form_of_the_words(query):
    assert keys(Index(TEXTS), query)[0] == QUERIES[query]


@pytest.mark.parametrize("query", ["", "  ", "the of and", "zebra", "?!"])
def test_a_query_that_shares_no_word_finds_nothing(query):
    assert keys(Index(TEXTS), query) == []


def test_a_rare_word_outweighs_a_common_one():
    index = Index({"a": "list files", "b": "list users", "c": "list jobs", "d": "kill tasks"})
    assert keys(index, "list tasks")[0] == "d"


words = st.lists(st.sampled_from(["red", "green", "blue", "날씨", "the"])).map(" ".join)


@given(st.lists(st.dictionaries(st.sampled_from("abcde"), words), min_size=1), words)
def test_an_index_that_followed_changes_scores_like_a_new_one(states, query):
    index = Index()
    for texts in states:
        index.sync(texts)
    assert dict(index.search(query)) == pytest.approx(dict(Index(states[-1]).search(query)))


def test_an_embedder_finds_what_shares_no_word_and_embeds_each_text_once():
    seen = []

    def embed(texts):
        seen.extend(texts)
        return [[1, 0] if text in ("automobile", "car") else [0, 1] for text in texts]

    index = Index({"fruit": "apple"}, Embedder("toy", embed))
    index.sync({"fruit": "apple", "vehicle": "car"})
    assert keys(index, "automobile")[0] == "vehicle"
    assert seen == ["apple", "car", "automobile"]


@pytest.mark.parametrize("others", [0, 300])
def test_a_look_at_words_and_tokens_finds_what_whole_texts_blur(others):
    axes = {"car": 0, "automobile": 0, "apple": 1}

    def tokens(text):
        words = text.split() or [""]
        return words, [[axes.get(word, 2) == axis for axis in range(3)] for word in words]

    def embed(texts):
        return [tokens(text if text in axes else "")[1][0] for text in texts]

    texts = {"fruit": "an apple", "vehicle": "a car", "empty": ""}
    texts |= {str(number): "apple" for number in range(others)}
    assert keys(Index(texts, Embedder("toy", embed)), "my automobile")[0] != "vehicle"
    embedder = Embedder("toy", embed, tokens=tokens)
    assert keys(Index(texts, embedder), "my automobile")[0] == "vehicle"
    assert keys(Index({"one": "?"}, embedder), "the") == ["one"]


def test_shared_words_lead_in_a_language_that_the_embedder_does_not_read():
    def embed(texts):
        return [[0, 1] if "도시" in text else [1, 0] for text in texts]

    texts = {key: TEXTS[key] for key in ("날씨", "번역")}
    assert keys(Index(texts, Embedder("toy", embed)), "날씨")[0] == "번역"
    assert keys(Index(texts, Embedder("toy", embed, str.isascii)), "날씨")[0] == "날씨"


def test_an_embedder_that_cannot_be_had_is_a_clear_error(tmp_path):
    with pytest.raises(oxios.InvalidRequest, match="unknown embedder 'bert'"):
        load_embedder("bert")
    with pytest.raises(oxios.Unavailable, match=f"cannot load MiniLM from {tmp_path}"):
        load_embedder(str(tmp_path))


def test_the_ranker_loads_no_model_and_none_of_the_runtime():
    code = "import sys, oxios.agent.retrieval as r; r.Index({'a': 'b'}).search('b'); print(*sys.modules)"  # noqa: E501
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in loaded if name.startswith(("numpy", "oxios.agent._"))] == []


@pytest.mark.opt_in
@pytest.mark.parametrize("model", ["minilm", "mpnet"])
def test_a_model_adds_meaning_and_loses_no_language(request, model):
    if "opt_in" not in request.config.getoption("markexpr"):
        pytest.skip("downloads a model; run make test-agent")
    index = Index(TEXTS, load_embedder(model))
    assert keys(index, "make this photo smaller")[0] == "resize"
    assert {query: keys(index, query)[0] for query in QUERIES} == QUERIES
