import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import numpy as np
import pytest
from huggingface_hub import snapshot_download

from es_rerank.errors import Problem
from es_rerank.models.cross_encoder import LocalCrossEncoder
from es_rerank.models.embedder import LocalEmbedder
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
    ours = np.array([each.pooled for each in embed(TEXTS)])
    return ((ours * expected).sum(axis=1) / np.linalg.norm(expected, axis=1)).min()


def test_the_default_model_agrees_with_sentence_transformers(model_cache, reference):
    embedder = LocalEmbedder(Settings().model, model_cache, max_chunks=1)
    expected = reference.SentenceTransformer(Settings().model, device="cpu").encode(TEXTS)
    assert agreement(embedder.embed_documents, expected) > 0.98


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
    embedder = LocalEmbedder(str(tmp_path / "model"), tmp_path / "cache", max_chunks=1)
    assert agreement(embedder.embed_queries, model.encode_query(TEXTS)) > 0.98
    assert agreement(embedder.embed_documents, model.encode_document(TEXTS)) > 0.98


def test_another_architecture_is_exported(reference, tmp_path):
    name = "distilbert/distilbert-base-uncased"
    expected = reference.SentenceTransformer(name, device="cpu").encode(TEXTS)
    assert agreement(LocalEmbedder(name, tmp_path).embed_queries, expected) > 0.9


def test_e5_gets_its_prompts(reference, model_cache):
    name = "intfloat/e5-small-v2"
    model, embedder = (
        reference.SentenceTransformer(name, device="cpu"),
        LocalEmbedder(name, model_cache, 1),
    )
    with_prompt = agreement(embedder.embed_documents, model.encode(TEXTS, prompt="passage: "))
    assert with_prompt > max(0.99, agreement(embedder.embed_documents, model.encode(TEXTS)))


def test_a_bare_simcse_checkpoint_gets_cls_pooling(reference, tmp_path):
    model = reference.SentenceTransformer(Settings().model, device="cpu")
    folder = tmp_path / "unsup-simcse"
    model[0].auto_model.save_pretrained(folder)
    vocabulary = model.tokenizer.get_vocab()
    (folder / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)))
    model[1], model.max_seq_length = type(model[1])(384, pooling_mode="cls"), 512
    assert (
        agreement(LocalEmbedder(str(folder), tmp_path / "cache").embed_queries, model.encode(TEXTS))
        > 0.98
    )


@pytest.mark.parametrize("name", [Settings().cross_encoder, Settings().multilingual_cross_encoder])
def test_cross_encoders_agree_with_sentence_transformers(reference, model_cache, name):
    pairs = [(query, text) for query in ("fix a flat tyre", "melting ice") for text in TEXTS]
    model, ours = reference.CrossEncoder(name, device="cpu"), LocalCrossEncoder(name, model_cache)
    expected = model.predict(pairs, activation_fn=lambda logits: logits)
    assert ours.score(pairs) == pytest.approx(expected, abs=0.75)


def test_a_model_of_the_wrong_kind_is_named(model_cache):
    with pytest.raises(Problem, match="not a cross-encoder"):
        LocalCrossEncoder(Settings().model, model_cache)
    with pytest.raises(Problem, match="is a cross-encoder"):
        LocalEmbedder(Settings().cross_encoder, model_cache)


def test_a_repository_with_only_an_onnx_file(embedder, tmp_path):
    published = LocalEmbedder("Xenova/all-MiniLM-L6-v2", tmp_path)
    theirs, ours = (each.embed_queries(TEXTS[:2]) for each in (published, embedder))
    assert all(a.pooled @ b.pooled > 0.98 for a, b in zip(theirs, ours, strict=True))


def test_vectors_do_not_depend_on_what_runs_beside_them(embedder):
    def packed(texts):
        return [vectors.pack() for vectors in embedder.embed_documents(texts)]

    alone = {text: packed([text])[0] for text in TEXTS}
    batches = list(permutations(TEXTS))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(packed, batches)) == [[alone[t] for t in batch] for batch in batches]


def test_scores_do_not_depend_on_what_shares_their_batch(model_cache):
    model = LocalCrossEncoder(Settings().cross_encoder, model_cache)
    pairs = [(query, text) for query in ("fix a flat tyre", "melting ice") for text in TEXTS]
    assert model.score(pairs) == [model.score([pair])[0] for pair in pairs]


def test_the_gpu_back_end_gives_the_same_vectors_and_scores(reference, embedder, model_cache):
    """On torch's own CPU device, which stands in where there is no GPU."""
    on_torch = LocalEmbedder(Settings().model, model_cache, device="cpu:0")
    assert on_torch.batch_tokens > embedder.batch_tokens
    assert on_torch.key("river") == embedder.key("river")
    batched, ours = (each.embed_documents(TEXTS) for each in (on_torch, embedder))
    for text, theirs, expected in zip(TEXTS, batched, ours, strict=True):
        assert (theirs.passages * expected.passages).sum(axis=1).min() > 0.97
        assert theirs.tokens.shape == expected.tokens.shape
        assert theirs.passages == pytest.approx(
            on_torch.embed_documents([text])[0].passages, abs=1e-5
        )
    pairs = [("fix a flat tyre", text) for text in TEXTS]
    theirs, ours = (
        LocalCrossEncoder(Settings().cross_encoder, model_cache, device).score(pairs)
        for device in ("cpu:0", "cpu")
    )
    assert theirs == pytest.approx(ours, abs=0.75)


def test_a_gpu_that_does_not_work_is_an_error_only_if_it_was_asked_for(
    reference, embedder, model_cache, monkeypatch
):
    if pytest.importorskip("torch").cuda.is_available():
        pytest.skip("there is a GPU")
    with pytest.raises(Problem, match="cannot run on cuda"):
        LocalEmbedder(Settings().model, model_cache, device="cuda")
    monkeypatch.setattr(shutil, "which", lambda name: f"/usr/bin/{name}")
    chosen = LocalEmbedder(Settings().model, model_cache, device="auto")
    assert chosen.batch_tokens == embedder.batch_tokens


@pytest.mark.parametrize("text", ["", "\u200b", "🙂", "a" * 100_000], ids=len)
def test_any_text_gets_vectors(embedder, text):
    [vectors] = embedder.embed_documents([text])
    assert np.linalg.norm(vectors.pooled) == pytest.approx(1)
    assert len(vectors.tokens) >= 1


def test_keys_follow_the_text_and_the_model_but_not_its_location(embedder, folder, tmp_path):
    def key(**prompts):
        return LocalEmbedder(str(folder), tmp_path / "cache", **prompts).key("river")

    assert key() == embedder.key("river") != embedder.key("rivers")
    assert key(document_prompt="passage: ") != embedder.key("river")
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 64}')
    assert key() != embedder.key("river")


def test_models_that_cannot_run_are_named(folder, tmp_path):
    (folder / "model.safetensors").write_bytes(b"damaged")
    with pytest.raises(Problem, match="could not be loaded"):
        LocalEmbedder(str(folder), tmp_path / "cache")
    (folder / "modules.json").write_text(json.dumps([{"type": "a.Dense", "path": "2"}]))
    with pytest.raises(Problem, match="Dense"):
        LocalEmbedder(str(folder), tmp_path / "cache")
    assert not any(path.is_dir() for path in (tmp_path / "cache").iterdir())


def test_a_prepared_model_needs_neither_torch_nor_the_hub(embedder, model_cache):
    script = f"""
import pathlib, sys, es_rerank.app
from es_rerank.models.embedder import LocalEmbedder
LocalEmbedder({Settings().model!r}, pathlib.Path({str(model_cache)!r}))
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
    assert embedder.can_read(query, [document]) is readable
