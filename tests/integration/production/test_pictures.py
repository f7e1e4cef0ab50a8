"""Ranking by pictures, on drawings that are made here."""

import base64
import io
import json
import random
import time

import pytest
from PIL import Image, ImageDraw

from tests.support.front import answer, in_front_of
from tests.support.processes import eventually, run, serving

pytest.importorskip("sentence_transformers", reason="needs the models extra")

SHAPES = {"ball": "ellipse", "box": "rectangle", "stripes": None}
MAPPING = {
    "title": {"type": "text"},
    "image": {"type": "keyword", "index": False, "doc_values": False},
}
PATIENT = {"X-Rerank-Deadline-Ms": "60000"}


def drawing(shape, seed):
    chance, picture = random.Random(seed), Image.new("RGB", (96, 96), "white")
    pen, colour = ImageDraw.Draw(picture), tuple(chance.randrange(200) for _ in range(3))
    left, top, side = chance.randrange(20), chance.randrange(20), chance.randrange(50, 70)
    if SHAPES[shape]:
        getattr(pen, SHAPES[shape])((left, top, left + side, top + side), colour)
    for x in () if SHAPES[shape] else range(left % 5, 96, side // 6):
        pen.line((x, 0, x, 96), colour, 3)
    picture.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def inline(data):
    return base64.b64encode(data).decode()


def everything_by(words, **more):
    query = {"bool": {"must": {"match_all": {"boost": 100}}, "should": {"match": {"title": words}}}}
    return {"query": query} | more


@pytest.fixture(scope="module")
def shop(engine, new_index, new_cache):
    """A proxy with a link, which was learnt from 36 titled drawings in a folder."""
    cache = new_cache()
    documents = [
        {"title": shape, "image": f"{shape}{n}.png"} for n in range(12) for shape in SHAPES
    ]
    for number, each in enumerate(documents):
        (cache / each["image"]).write_bytes(drawing(each["title"], number))
    index, link = new_index(documents, MAPPING), cache / "link.json"
    training = (
        "train",
        "--pictures",
        "image",
        "--index",
        index,
        "--upstream",
        engine.url,
        "--output",
        link,
    )
    assert "picture_folder" in run(cache, *training).stderr
    trained = run(cache, *training, ES_RERANK_PICTURE_FOLDER=str(cache))
    assert "Wrote version 1" in trained.stdout, trained.stderr
    with in_front_of(None) as host:
        config = f"""
            picture_folder = "{cache}"
            picture_urls = ["{host.url}/"]
            {trained.stdout.partition("To serve it:")[2]}
            [pipelines.varied]
            stages = [{{ type = "mmr", lambda = 0.1, pictures = "image" }}]
            [pipelines.unlinked]
            stages = [{{ type = "pictures", field = "image" }}]
        """
        with serving(engine.url, cache, config) as proxy:
            proxy.host = host
            yield proxy


@pytest.mark.parametrize("source", [True, False])
def test_hits_without_text_are_found_by_their_pictures(shop, new_index, source):
    shop.host.fault = lambda request, handler: answer(handler, 200, drawing(request.path[1:], 101))
    ways = (
        lambda s: inline(drawing(s, 100)),
        lambda s: f"{shop.host.url}/{s}",
        lambda s: f"{s}0.png",
    )
    index = new_index(({"image": way(shape)} for shape in SHAPES for way in ways), MAPPING)
    for number, shape in enumerate(SHAPES):
        found = (
            shop.using(PATIENT)
            .pipeline("learned")
            .search(index, everything_by(shape, _source=source))
        )
        assert found.outcome.startswith("applied")
        assert {int(id_) // 3 for id_ in found.ids[:3]} == {number}
        assert not any("fields" in hit for hit in found.hits)


def test_a_missing_or_broken_picture_is_no_penalty(shop, new_index):
    shop.host.fault = lambda _, handler: answer(handler, 404)
    lacking = [
        None,
        inline(b"not a picture at all, though long enough"),
        f"{shop.host.url}/gone",
        "../x",
    ]
    documents = [{"title": "ball", "image": each} for each in lacking]
    documents += [
        {"title": title, "image": f"{shape}1.png"}
        for title in ("ball", "tax form")
        for shape in SHAPES
    ]
    found = (
        shop.using(PATIENT)
        .pipeline("learned")
        .search(new_index(documents, MAPPING), everything_by("ball"))
    )
    assert found.outcome.startswith("applied")
    # The apt picture lifts its hit above them, and the others put theirs below.
    assert [id_ for id_ in found.ids if int(id_) < 7][:5] == ["4", "0", "1", "2", "3"]


def test_a_slow_picture_does_not_delay_the_search_and_warm_fetches_it(engine, shop, new_index):
    shop.host.fault = lambda _, handler: time.sleep(1.5) or answer(handler, 200, drawing("box", 7))
    documents = [{"title": "ball", "image": f"{shop.host.url}/slow{n}"} for n in range(2)]
    index, client = new_index(documents, MAPPING), shop.pipeline("learned")
    client.using(PATIENT).search(
        new_index([{"title": "ball", "image": "ball0.png"}] * 2, MAPPING), everything_by("ball")
    )
    start = time.monotonic()
    assert client.search(index, everything_by("ball")).outcome.startswith(
        "degraded; reason=cold_pictures"
    )
    assert time.monotonic() - start < 0.6
    eventually(lambda: client.search(index, everything_by("ball")).outcome.startswith("applied"))

    index = new_index(
        [{"image": f"{shop.host.url}/new"}, {"title": "box", "image": "box0.png"}], MAPPING
    )
    warmed = run(
        shop.cache,
        "warm",
        index,
        "--upstream",
        engine.url,
        "--config",
        shop.cache / "settings.toml",
    )
    assert "1 pictures were new" in warmed.stdout
    shop.host.requests.clear()
    assert client.using(PATIENT).search(index, everything_by("box")).outcome.startswith("applied")
    assert not shop.host.requests


def test_mmr_sets_lookalikes_apart_also_by_stored_vectors(shop, new_index):
    files = ["ball0.png", "ball1.png", "ball2.png", "stripes0.png"]
    vectors = [[1.0, 0.0], [1.0, 0.1], [1.0, 0.05], [0.0, 1.0]]
    for images, mapping in ((files, MAPPING), (vectors, {"image": {"type": "float"}})):
        index = new_index(({"title": "toy", "image": each} for each in images), mapping)
        assert shop.using(PATIENT).pipeline("varied").search(index, everything_by("toy")).ids[
            :2
        ] == ["0", "3"]


def test_without_a_link_an_encoder_of_pictures_alone_leaves_the_text_to_decide(shop, new_index):
    index = new_index(({"title": shape, "image": f"{shape}0.png"} for shape in SHAPES), MAPPING)
    found = shop.using(PATIENT).pipeline("unlinked").search(index, everything_by("box"))
    assert (found.outcome.split("; ")[1], found.ids[0]) == ("reason=pictures_unusable", "1")
    eventually(lambda: "need a `link`" in shop.log.read_text())


def test_a_clip_style_model_needs_no_link(engine, new_index, new_cache, tmp_path):
    """An untrained one, so the expected order is its own."""
    import sentence_transformers
    import transformers

    letters = "abcdefghijklmnopqrstuvwxyz"
    words = ["<|startoftext|>", "<|endoftext|>", *letters, *(f"{each}</w>" for each in letters)]
    small = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    text = small | {
        "vocab_size": len(words),
        "bos_token_id": 0,
        "eos_token_id": 1,
        "pad_token_id": 1,
    }
    transformers.set_seed(0)
    config = transformers.CLIPConfig(text_config=text, vision_config=small, projection_dim=16)
    transformers.CLIPModel(config).save_pretrained(tmp_path / "clip")
    tokenizer = transformers.CLIPTokenizer({word: at for at, word in enumerate(words)}, [])
    transformers.CLIPProcessor(transformers.CLIPImageProcessor(), tokenizer).save_pretrained(
        tmp_path / "clip"
    )
    model = sentence_transformers.SentenceTransformer(str(tmp_path / "clip"), device="cpu")
    model.save(str(tmp_path / "model"))

    pictures = [drawing(shape, seed) for shape in SHAPES for seed in range(2)]
    cosines = model.similarity(
        model.encode("ball"), model.encode([Image.open(io.BytesIO(p)) for p in pictures])
    )[0]
    index = new_index(({"image": inline(each)} for each in pictures), MAPPING)
    settings = f'picture_model = {json.dumps(str(tmp_path / "model"))}\npipeline = "clip"\n'
    settings += 'pipelines.clip.stages = [{ type = "pictures", field = "image" }]\n'
    with serving(engine.url, new_cache(), settings) as proxy:
        found = proxy.using(PATIENT).search(index, everything_by("ball"))
    assert found.outcome.startswith("applied")
    assert found.ids == [str(at) for at in cosines.argsort(descending=True).tolist()]
