"""Pictures to vectors, with torch. It takes references to pictures where others take texts."""

import threading
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
from cachetools import TTLCache
from PIL import Image, ImageOps

from es_rerank.errors import Problem
from es_rerank.models.gpu import torch_device
from es_rerank.models.kinds import Embedder
from es_rerank.models.picture_sources import PictureSources, Unreachable
from es_rerank.models.runtime import loading, require_finite
from es_rerank.models.source import ModelSource
from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.vectors import TextVectors

NO_PICTURE = TextVectors(np.empty((0, 0)), np.empty((0, 0), np.uint8), np.empty(0))
"""It is stored for one that is broken, so that it is not decoded again."""

_RETRY_SECONDS = 60
_MAX_UNREACHABLE = 100_000


class PictureEncoder(Embedder):
    """A CLIP-style model of sentence-transformers, or any of transformers' image encoders."""

    batch_tokens = 1
    queue = "pictures"

    def __init__(self, name: str, sources: PictureSources, device: str) -> None:
        if not find_spec("sentence_transformers"):
            raise Problem("Pictures need es_rerank's `models` extra: pip install '.[models]'")
        super().__init__(["pictures", name], max_chars=2**31)
        self.name, self._sources = name, sources
        self._unreachable: TTLCache[str, bool] = TTLCache(_MAX_UNREACHABLE, _RETRY_SECONDS)
        self._lock = threading.Lock()
        with loading(name):
            import sentence_transformers
            import transformers

            transformers.logging.set_verbosity_error()
            transformers.logging.disable_progress_bar()
            source, device = ModelSource(name), torch_device(device)
            self.reads_text = bool(source.json("modules.json"))
            if self.reads_text:
                self._model: Any = sentence_transformers.SentenceTransformer(name, device=device)
            else:
                self._model = transformers.AutoModel.from_pretrained(name).to(device).eval()
                self._preparation = source.json("preprocessor_config.json")
            self.dimensions = len(self._encode(Image.new("RGB", (32, 32))))

    def references(self, values: Sequence[object]) -> list[str]:
        """ "" for a value that is no picture, or none that may be had at present."""
        found = [self._sources.reference(value) for value in values]
        with self._lock:
            return ["" if each in self._unreachable else each for each in found]

    def embed_queries(self, texts: Sequence[str]) -> list[TextVectors]:
        return [
            TextVectors.from_vector(self._model.encode(text, show_progress_bar=False))
            for text in texts
        ]

    def embed_documents(self, texts: Sequence[str]) -> list[TextVectors | None]:
        return [self._embed(reference) for reference in texts]

    def _embed(self, reference: str) -> TextVectors | None:
        try:
            picture = self._sources.load(reference)
        except Unreachable:
            with self._lock:
                self._unreachable[reference] = True
            return None
        return TextVectors.from_vector(self._encode(picture)) if picture else NO_PICTURE

    def _encode(self, picture: Image.Image) -> Floats:
        if self.reads_text:
            vector = self._model.encode(picture, show_progress_bar=False)
        else:
            import torch

            with torch.inference_mode():
                pixels = torch.from_numpy(self._pixels(picture)).to(self._model.device)
                vector = self._model(pixel_values=pixels).pooler_output.ravel().cpu().numpy()
        require_finite(vector)
        return np.asarray(vector, np.float64)

    def _pixels(self, picture: Image.Image) -> Any:
        """(1, 3, side, side). transformers' own processors would need torchvision as well."""
        given = self._preparation
        size = given.get("crop_size") or given.get("size") or 224
        side = size if isinstance(size, int) else max(size.values())
        square = np.asarray(ImageOps.fit(picture, (side, side)), np.float32) / 255
        scaled = (square - given.get("image_mean", 0.5)) / given.get("image_std", 0.5)
        return np.ascontiguousarray(scaled.transpose(2, 0, 1)[None], np.float32)
