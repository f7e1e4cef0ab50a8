"""A linear map from pictures' vectors to texts', learnt from pairs alone.

Each picture must pick its own text out of a batch of others (InfoNCE, van den Oord et al., 2018).
"""

import numpy as np

from es_rerank.ranking.arrays import Floats, Indices
from es_rerank.ranking.fusion import softmax
from es_rerank.ranking.vectors import lengths, unit

_TEMPERATURE = 0.07
_STEPS = 300
_BATCH = 512
_RATE = 0.003
_RIDGE = 0.1
_DECAY = 0.01


def fit_link(pictures: Floats, texts: Floats, partners: Indices) -> Floats:
    """(a, b) from pictures (n, a), distinct texts (m, b), and each picture's text (n,)."""
    chance = np.random.default_rng(0)
    # Least squares makes a good start, from which Adam needs few steps.
    centred = texts[partners] - texts.mean(axis=0)
    link = np.linalg.solve(
        pictures.T @ pictures + _RIDGE * np.eye(pictures.shape[1]), pictures.T @ centred
    )
    pace, spread = np.zeros_like(link), np.zeros_like(link)
    for step in range(1, _STEPS + 1):
        batch = chance.choice(len(pictures), min(_BATCH, len(pictures)), replace=False)
        gradient = _gradient(link, pictures[batch], texts, partners[batch])
        pace, spread = 0.9 * pace + 0.1 * gradient, 0.99 * spread + 0.01 * gradient**2
        direction = pace / (1 - 0.9**step) / (np.sqrt(spread / (1 - 0.99**step)) + 1e-4)
        link -= _RATE * (direction + _DECAY * link)
    return np.asarray(link)


def partner_ranks(mapped: Floats, texts: Floats, partners: Indices) -> Indices:
    """(n,) from 1: how far down its own text comes for each picture."""
    cosines = unit(mapped) @ texts.T
    own = cosines[np.arange(len(partners)), partners]
    return np.asarray((cosines >= own[:, None]).sum(axis=1))


def _gradient(link: Floats, pictures: Floats, texts: Floats, partners: Indices) -> Floats:
    # Pictures with the same text are not each other's negatives.
    present, answers = np.unique(partners, return_inverse=True)
    directions = unit(mapped := pictures @ link)
    errors = softmax(directions @ texts[present].T, _TEMPERATURE)
    errors[np.arange(len(answers)), answers] -= 1
    pull = errors @ texts[present] / _TEMPERATURE
    # Only the part that turns a vector counts, as its length is divided out.
    turning = pull - directions * np.vecdot(pull, directions)[:, None]
    return np.asarray(
        pictures.T @ (turning / np.maximum(lengths(mapped), 1e-6)[:, None]) / len(pictures)
    )
