"""A model on a GPU, through sentence-transformers. It is given the same tokens as on a CPU."""

import logging
import shutil
import threading
from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np
from numpy.typing import NDArray

from es_rerank.errors import Problem
from es_rerank.models.runtime import Runtime, Tokens, require_finite

_MIN_AGREEMENT = 0.9
_PROBE = "A sentence with which to check that both copies of the model are the same."

log = logging.getLogger(__name__)


class GpuRuntime:
    """In float32, so that padding and a batch's other texts change only the last bits."""

    batch_tokens = 16_384
    lanes: int | None = 2  # One batch is tokenised while another runs.

    def __init__(self, name: str, on_cpu: Runtime, device: str) -> None:
        import sentence_transformers

        self._is_classifier = on_cpu.recipe.is_classifier
        if self._is_classifier:
            self._module = sentence_transformers.CrossEncoder(name, device=device).model
        else:
            model = sentence_transformers.SentenceTransformer(name, device=device)
            self._module = model[0].auto_model
        self._module.float().eval()
        self._lock = threading.Lock()
        probe = on_cpu.tokenizer.encode(_PROBE)
        ours, theirs = (
            each.run([Tokens(probe.ids, probe.type_ids)])[0].ravel() for each in (on_cpu, self)
        )
        if ours @ theirs < _MIN_AGREEMENT * np.linalg.norm(ours) * np.linalg.norm(theirs):
            raise Problem("it differs from the prepared model, which may be an older revision")

    def run(self, texts: Sequence[Tokens]) -> list[NDArray[np.float32]]:
        # Texts of like length run together, and padding counts against the budget.
        waiting = sorted(range(len(texts)), key=lambda at: -len(texts[at].ids))
        outputs: dict[int, NDArray[np.float32]] = {}
        while waiting:
            count = max(self.batch_tokens // len(texts[waiting[0]].ids), 1)
            batch, waiting = waiting[:count], waiting[count:]
            outputs.update(zip(batch, self._run_padded([texts[at] for at in batch]), strict=True))
        return [outputs[at] for at in range(len(texts))]

    def _run_padded(self, texts: list[Tokens]) -> list[NDArray[np.float32]]:
        import torch

        ids, types, mask = np.zeros((3, len(texts), len(texts[0].ids)), np.int64)
        for row, text in enumerate(texts):
            ids[row, : len(text.ids)], mask[row, : len(text.ids)] = text.ids, 1
            types[row, : len(text.types)] = text.types
        feed = {"input_ids": ids, "attention_mask": mask}
        if types.any():
            feed["token_type_ids"] = types
        with self._lock, torch.inference_mode():
            moved = {name: torch.from_numpy(v).to(self._module.device) for name, v in feed.items()}
            padded = self._module(**moved)[0].cpu().numpy()
        require_finite(padded)
        if self._is_classifier:
            return list(padded.round(3))  # So that the last bits seldom decide an order.
        return [output[: len(text.ids)] for output, text in zip(padded, texts, strict=True)]


def torch_device(device: str) -> str:
    import torch

    return device if device != "auto" else "cuda" if torch.cuda.is_available() else "cpu"


def quickest(name: str, on_cpu: Runtime, device: str) -> Runtime | GpuRuntime:
    """The model on `device`. With "auto", that is a GPU if one works, and else the CPU."""
    if device == "cpu":
        return on_cpu
    has_extra = find_spec("sentence_transformers") is not None
    if device == "auto" and not (has_extra and shutil.which("nvidia-smi")):
        return on_cpu  # Without importing torch, which takes seconds.
    try:
        if not has_extra:
            raise Problem("es_rerank's `models` extra is not installed")
        on_gpu = GpuRuntime(name, on_cpu, "cuda" if device == "auto" else device)
    except Exception as error:  # torch has many ways to say that there is no such device.
        if device != "auto":
            raise Problem(f"The model {name!r} cannot run on {device}: {error}") from None
        log.warning("The model %s runs on the CPU, as it cannot on the GPU: %s", name, error)
        return on_cpu
    log.info("The model %s runs on the GPU.", name)
    return on_gpu
