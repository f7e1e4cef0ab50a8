"""`es-rerank`, with local models that do as the file `model-fault` in the cache folder says."""

import os
import time
from pathlib import Path

from es_rerank.cli import main  # First, as it sets the libraries up.

# isort: split
import onnxruntime

_run = onnxruntime.InferenceSession.run


def _run_with_fault(session, *arguments):
    order = Path(os.environ["ES_RERANK_CACHE_DIR"], "model-fault")
    fault = order.read_text() if order.exists() else ""
    if fault == "slow":
        time.sleep(1)
    elif fault == "error":
        raise RuntimeError(f"cannot read {arguments}")
    elif fault == "abort":
        order.unlink()
        os.kill(os.getpid(), 9)
    return [
        output * (float("nan") if fault == "nan" else 1) for output in _run(session, *arguments)
    ]


onnxruntime.InferenceSession.run = _run_with_fault

if __name__ == "__main__":
    main()
