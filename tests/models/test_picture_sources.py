"""A document's field leads only where the settings allow, and only so far."""

import base64
import contextlib
import io
import time

import pytest
from PIL import Image

from es_rerank.models import picture_sources
from es_rerank.models.picture_sources import MAX_BYTES, PictureSources, Unreachable
from tests.support.front import answer, in_front_of


def encoded(colour="red", size=(8, 6), kind="PNG", mode="RGB", **options):
    Image.new(mode, size, colour).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def inline(data):
    return base64.b64encode(data).decode()


def load(value, sources=None):
    sources = sources or PictureSources()
    reference = sources.reference(value)
    return sources.load(reference) if reference else None


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "GIF", "BMP"])
@pytest.mark.parametrize(
    "wrap",
    [
        inline,
        lambda d: f"data:image/x;base64,{inline(d)}",
        lambda d: base64.encodebytes(d).decode(),
    ],
)
def test_pictures_inside_a_document(kind, wrap):
    assert load(wrap(encoded(kind=kind))).getpixel((0, 0)) == pytest.approx((255, 0, 0), abs=5)


def test_a_picture_is_turned_upright_and_put_on_white():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert load(inline(encoded(kind="JPEG", exif=exif))).size == (6, 8)
    assert load(inline(encoded((0, 0, 0, 0), mode="RGBA"))).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(
    "value",
    [
        lambda: None,
        lambda: "a/b.png",
        lambda: "A" * 41,
        lambda: "AAA\n" * 33,
        lambda: inline(encoded(size=(300, 300))[:100]),
        lambda: inline(encoded(kind="TIFF")),
        lambda: inline(encoded(0, (6000, 6000), mode="1")),
        lambda: inline(encoded() + bytes(MAX_BYTES)),
    ],
)
def test_what_is_broken_or_too_large_is_no_picture(value):
    assert load(value()) is None


def test_only_files_inside_the_folder_are_read(tmp_path):
    (folder := tmp_path / "pictures").mkdir()
    for path in (folder / "a:b.png", outside := tmp_path / "outside.png"):
        path.write_bytes(encoded())
    (folder / "link.png").symlink_to(outside)
    sources = PictureSources(str(folder))
    assert load("a:b.png", sources).size == (8, 6)
    for value in ("../outside.png", str(outside), "link.png", f"file://{outside}", ".", "a\0", ""):
        assert sources.reference(value) == ""
    assert load(str(outside)) is None

    before = sources.reference("a:b.png")
    (folder / "a:b.png").write_bytes(encoded(size=(90, 90)))
    assert sources.reference("a:b.png") != before


@pytest.fixture
def hosts():
    with in_front_of(None) as allowed, in_front_of(None) as other:
        yield allowed, other, PictureSources(None, (f"{allowed.url}/public/",))
        assert not other.requests


def test_only_listed_prefixes_are_fetched(hosts):
    allowed, other, sources = hosts
    allowed.fault = lambda _, handler: answer(handler, 200, encoded())
    assert load(f"{allowed.url}/public/a%20b.png?width=8", sources).size == (8, 6)
    paths = [
        "/a",
        "/publicity/a",
        "/public/../a",
        "/public/%2e%2E/a",
        "/public/..%2fa",
        "/public/%252e%252e/a",
        "/public/..\\a",
        "/public/..;/a",
    ]
    for url in (
        f"{other.url}/public/a",
        f"{allowed.url}@{other.url[7:]}/public/",
        *(allowed.url + path for path in paths),
    ):
        assert sources.reference(url) == ""
    assert len(allowed.requests) == 1


def test_a_redirect_must_stay_within_them_too(hosts):
    allowed, other, sources = hosts
    leads = {
        "/public/near": "end",
        "/public/far": f"{other.url}/public/a",
        "/public/up": "../a",
        "/public/loop": "loop",
    }

    def redirect(request, handler):
        if request.path in leads:
            return answer(handler, 302, b"", [("Location", leads[request.path])])
        return answer(handler, 200, encoded())

    allowed.fault = redirect
    assert load(f"{allowed.url}/public/near", sources).size == (8, 6)
    for name in ("far", "up", "loop"):
        with pytest.raises(Unreachable):
            load(f"{allowed.url}/public/{name}", sources)
    assert all(request.path.startswith("/public/") for request in allowed.requests)


@pytest.mark.parametrize(("size", "pause"), [(1, 0.05), (2**20, 0)])
def test_an_endless_answer_is_cut_short(hosts, monkeypatch, size, pause):
    allowed, _, sources = hosts
    monkeypatch.setattr(picture_sources, "FETCH_SECONDS", 0.5)

    def endless(_, handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        while handler.wfile.write(bytes(size)):
            time.sleep(pause)

    allowed.fault, start = endless, time.monotonic()
    with contextlib.suppress(Unreachable):
        assert load(f"{allowed.url}/public/a", sources) is None
    assert time.monotonic() - start < 2


def test_sixteen_bit_grey_keeps_its_shade():
    assert load(inline(encoded(100 * 256, mode="I;16"))).getpixel((0, 0)) == (100, 100, 100)
