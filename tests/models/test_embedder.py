import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from huggingface_hub import snapshot_download

from es_rerank.errors import Problem
from es_rerank.models.cross_encoder import CrossEncoder
from es_rerank.models.embedder import Embedder
from es_rerank.settings import Settings

TEXTS = [
    "How do I repair a punctured tyre?",
    "Interest rates rose again, and the markets fell.",
    "Glaciers retreat as summers grow warmer. " * 100 + "This lies beyond the length limit.",
]


@pytest.fixture
def reference():
    return pytest.importorskip("sentence_transformers", reason="needs the models extra")


@pytest.fixture
def folder(tmp_path):
    published = snapshot_download(Settings().model, allow_patterns=["*.json", "model.safetensors"])
    return shutil.copytree(published, tmp_path / "model")


def agreement(embed, expected):
    ours = np.array([embed(text).pooled for text in TEXTS])
    return ((ours * expected).sum(axis=1) / np.linalg.norm(expected, axis=1)).min()


def test_the_default_model_agrees_with_sentence_transformers(model_cache, reference):
    embedder = Embedder(Settings().model, model_cache, max_chunks=1)
    expected = reference.SentenceTransformer(Settings().model, device="cpu").encode(TEXTS)
    assert agreement(embedder.embed_document, expected) > 0.98


@pytest.mark.parametrize(
    ("pooling", "include_prompt"), [("cls", True), ("max", True), ("mean", False)]
)
def test_a_folders_pooling_prompts_and_length_are_honoured(
    reference, tmp_path, pooling, include_prompt
):
    prompts = {"query": "a question about cooking: ", "document": "a passage on music: "}
    model = reference.SentenceTransformer(Settings().model, device="cpu", prompts=prompts)
    model.max_seq_length = 12
    model[1] = type(model[1])(384, pooling_mode=pooling, include_prompt=include_prompt)
    model.save(str(tmp_path / "model"))
    embedder = Embedder(str(tmp_path / "model"), tmp_path / "cache", max_chunks=1)
    assert agreement(embedder.embed_query, model.encode_query(TEXTS)) > 0.98
    assert agreement(embedder.embed_document, model.encode_document(TEXTS)) > 0.98


def test_another_architecture_is_exported(reference, tmp_path):
    name = "distilbert/distilbert-base-uncased"
    expected = reference.SentenceTransformer(name, device="cpu").encode(TEXTS)
    assert agreement(Embedder(name, tmp_path).embed_query, expected) > 0.9


def test_e5_gets_its_prompts(reference, model_cache):
    name = "intfloat/e5-small-v2"
    model, embedder = (
        reference.SentenceTransformer(name, device="cpu"),
        Embedder(name, model_cache, 1),
    )
    with_prompt = agreement(embedder.embed_document, model.encode(TEXTS, prompt="passage: "))
    assert with_prompt > max(0.99, agreement(embedder.embed_document, model.encode(TEXTS)))


def test_a_bare_simcse_checkpoint_gets_cls_pooling(reference, tmp_path):
    model = reference.SentenceTransformer(Settings().model, device="cpu")
    folder = tmp_path / "unsup-simcse"
    model[0].auto_model.save_pretrained(folder)
    vocabulary = model.tokenizer.get_vocab()
    (folder / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)))
    model[1], model.max_seq_length = type(model[1])(384, pooling_mode="cls"), 512
    assert (
        agreement(Embedder(str(folder), tmp_path / "cache").embed_query, model.encode(TEXTS)) > 0.98
    )


@pytest.mark.parametrize("name", [Settings().cross_encoder, Settings().multilingual_cross_encoder])
def test_cross_encoders_agree_with_sentence_transformers(reference, model_cache, name):
    pairs = [(query, text) for query in ("fix a flat tyre", "melting ice") for text in TEXTS]
    model, ours = reference.CrossEncoder(name, device="cpu"), CrossEncoder(name, model_cache)
    expected = model.predict(pairs, activation_fn=lambda logits: logits)
    assert [ours.score(*pair) for pair in pairs] == pytest.approx(expected, abs=0.75)


def test_a_model_of_the_wrong_kind_is_named(model_cache):
    with pytest.raises(Problem, match="not a cross-encoder"):
        CrossEncoder(Settings().model, model_cache)
    with pytest.raises(Problem, match="is a cross-encoder"):
        Embedder(Settings().cross_encoder, model_cache)


def test_a_repository_with_only_an_onnx_file(embedder, tmp_path):
    published = Embedder("Xenova/all-MiniLM-L6-v2", tmp_path)
    for text in TEXTS[:2]:
        assert published.embed_query(text).pooled @ embedder.embed_query(text).pooled > 0.98


def test_vectors_do_not_depend_on_what_runs_beside_them(embedder):
    alone = [embedder.embed_document(text).pack() for text in TEXTS]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda t: embedder.embed_document(t).pack(), TEXTS * 5)) == alone * 5


@pytest.mark.parametrize("text", ["", "\u200b", "🙂", "a" * 100_000], ids=len)
def test_any_text_gets_vectors(embedder, text):
    vectors = embedder.embed_document(text)
    assert np.linalg.norm(vectors.pooled) == pytest.approx(1)
    assert len(vectors.tokens) >= 1


def test_keys_follow_the_text_and_the_model_but_not_its_location(embedder, folder, tmp_path):
    def key(**prompts):
        return Embedder(str(folder), tmp_path / "cache", **prompts).key("river")

    assert key() == embedder.key("river") != embedder.key("rivers")
    assert key(document_prompt="passage: ") != embedder.key("river")
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 64}')
    assert key() != embedder.key("river")


def test_models_that_cannot_run_are_named(folder, tmp_path):
    (folder / "model.safetensors").write_bytes(b"damaged")
    with pytest.raises(Problem, match="could not be loaded"):
        Embedder(str(folder), tmp_path / "cache")
    (folder / "modules.json").write_text(json.dumps([{"type": "a.Dense", "path": "2"}]))
    with pytest.raises(Problem, match="Dense"):
        Embedder(str(folder), tmp_path / "cache")
    assert not list((tmp_path / "cache").iterdir())


def test_a_prepared_model_needs_neither_torch_nor_the_hub(embedder, model_cache):
    script = f"""
import pathlib, sys, es_rerank.app
from es_rerank.models.embedder import Embedder
Embedder({Settings().model!r}, pathlib.Path({str(model_cache)!r}))
print({{"torch", "huggingface_hub"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("query", "document", "readable"),
    [
        (
            "TGF-\u03b2 signalling",
            "Phosphorylation of Smad2 regulates the growth of these cells",
            True,
        ),
        ("café", "A small café on the corner", True),
        ("earbuds", "Bose QuietComfort earbuds. Organic quinoa granola", True),
        ("CO\u2082 \ufb02ow in Hawai\u02bbi, ph\u1edf", "Carbon dioxide from the volcano", True),
        ("phone", "The new phone is here. 这款新手机今天开始在全国各地的商店里销售", False),
        ("iphone 价格", "The price of the phone", False),
        ("chaussures", "Ces chaussures légères conviennent aux longues randonnées", False),
        ("iphone", "Новый телефон поступил в продажу", False),
    ],
)
def test_the_english_model_knows_what_it_cannot_read(embedder, query, document, readable):
    assert embedder.vocabulary.can_read(query, [document]) is readable
