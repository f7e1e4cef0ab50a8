"""Exports a sentence-transformers model to ONNX, with its tokenizer: `python -m ... NAME TARGET`.

It runs as a process of its own, so that the server never imports torch.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from sentence_transformers import SentenceTransformer

_TRACED = "A sentence to trace the model with."
_CHECKED = "A longer sentence, to check that the exported graph handles any number of tokens."


def export(name: str, target: str) -> None:
    model = SentenceTransformer(name, device="cpu")
    encoder = model[0].auto_model.eval()
    traced, checked = (
        model.tokenizer(text, return_tensors="pt")["input_ids"] for text in (_TRACED, _CHECKED)
    )
    shapes = {"input_ids": {1: torch.export.Dim.AUTO}}
    torch.onnx.export(encoder, (), target, kwargs={"input_ids": traced}, dynamic_shapes=shapes)

    model.tokenizer.backend_tokenizer.save(str(Path(target).with_name("tokenizer.json")))

    exported = onnxruntime.InferenceSession(target).run(None, {"input_ids": checked.numpy()})[0]
    with torch.no_grad():
        expected = encoder(input_ids=checked)[0].numpy()
    if not np.allclose(exported, expected, atol=1e-3):
        sys.exit("the exported graph does not give the model's own output")


if __name__ == "__main__":
    export(*sys.argv[1:])
