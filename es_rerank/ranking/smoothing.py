"""Score smoothing over the similarity graph: hits that resemble good hits are probably good."""

from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.fusion import softmax
from es_rerank.ranking.graph import Graph
from es_rerank.ranking.walks import settle


def smooth(scores: Floats, graph: Graph, strength: float, temperature: float) -> Floats:
    """Solve r = scores + strength * W r, for two hits or more. scores (n,) -> (n,).

    W is the row-wise softmax of the graph's similarities / temperature.
    """
    walk = softmax(graph.similarities, temperature)
    return settle(scores, lambda values: graph.pull(walk, values), strength)
