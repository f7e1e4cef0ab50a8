"""The faulty `es-rerank`, which on SIGUSR1 lists the types of what reference cycles have held."""

import gc
import os
import runpy
import signal
from pathlib import Path


def _list_garbage(*_):
    gc.collect()
    draft = Path(os.environ["ES_RERANK_CACHE_DIR"], "garbage.draft")
    draft.write_text(" ".join({type(each).__name__ for each in gc.garbage}))
    gc.garbage.clear()
    draft.replace(draft.with_suffix(""))


gc.set_debug(gc.DEBUG_SAVEALL)
signal.signal(signal.SIGUSR1, _list_garbage)
runpy.run_path(Path(__file__).with_name("faulty.py"), run_name="__main__")
