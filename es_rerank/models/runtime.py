"""A prepared model, running on ONNX Runtime.

Each text runs alone, unpadded and on one thread. That wastes no work on padding, and it makes a
text's result independent of its neighbours: dynamic int8 takes its scales from the whole input.
Parallelism comes from calling a Runtime on several threads.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from es_rerank.errors import Problem
from es_rerank.models import preparation
from es_rerank.models.source import Recipe
from es_rerank.models.vocabulary import Vocabulary

MAX_CHARS_PER_TOKEN = 8
"""No ordinary text has longer tokens on average, so the rest need not be hashed or tokenised."""


class Tokens(NamedTuple):
    ids: Sequence[int]
    types: Sequence[int] = ()


class Runtime:
    batch_tokens = 256
    """A batch saves only trips to a thread and to the store, so it is kept to about 10 ms."""
    lanes: int | None = None

    def __init__(self, name: str, cache: Path) -> None:
        folder = preparation.prepare(name, cache)
        self.recipe = msgspec.json.decode((folder / preparation.RECIPE).read_bytes(), type=Recipe)
        self.digest = (folder / preparation.DIGEST).read_bytes()
        self.tokenizer = Tokenizer.from_file(str(folder / preparation.TOKENIZER))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.vocabulary = Vocabulary(self.tokenizer)
        self._graph = folder / preparation.GRAPH

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        # Memory plans are made per input shape, and nearly every text has a new one.
        options.enable_mem_pattern = False
        self._session = onnxruntime.InferenceSession(
            self._graph,
            options,
            providers=["CPUExecutionProvider"],
            # The fused kernel is several times slower than the two that it replaces.
            disabled_optimizers=["SkipLayerNormFusion"],
        )
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._output = [self._session.get_outputs()[0].name]

    def run(self, texts: Sequence[Tokens]) -> list[NDArray[np.float32]]:
        """The model's first output for each text."""
        return [self._run_alone(*text) for text in texts]

    def _run_alone(self, ids: Sequence[int], types: Sequence[int]) -> NDArray[np.float32]:
        row = np.array([ids], dtype=np.int64)
        feed = {
            "input_ids": row,
            "attention_mask": np.ones_like(row),
            "token_type_ids": np.array([types], dtype=np.int64) if types else np.zeros_like(row),
        }
        output: NDArray[np.float32]
        [output] = self._session.run(self._output, {name: feed[name] for name in self._inputs})[0]
        require_finite(output)
        return output

    @cached_property
    def word_vectors(self) -> NDArray[np.float32]:
        """(vocabulary, d): the model's input embeddings, which are its largest table."""
        import onnx

        table = max(onnx.load(self._graph).graph.initializer, key=lambda each: math.prod(each.dims))
        return onnx.numpy_helper.to_array(table).astype(np.float32)


def require_finite(output: NDArray[np.float32]) -> None:
    if not np.isfinite(output).all():
        raise Problem("The model gave a value that is not finite.")


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turns whatever goes wrong with a model into one message that names it."""
    try:
        yield
    except Problem:
        raise
    except Exception as error:  # The libraries report a damaged file with a bare Exception.
        raise Problem(f"The model {name!r} could not be loaded: {error}") from error
