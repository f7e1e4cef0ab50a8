"""Team-draft interleaving (Radlinski, Kurup and Joachims, 2008)."""

import random

import numpy as np

from es_rerank.ranking.arrays import Indices

NO_TEAM = -1


def team_draft(first: Indices, second: Indices, seed: str) -> tuple[Indices, list[int]]:
    """One order from two of the same hits, and for each rank the team, 0 or 1, that picked it.

    Hits on which both agree from the top count for neither, as their clicks would be mere noise.
    """
    agreed = int(np.argmin(np.append(first == second, False)))
    order, teams = first[:agreed].tolist(), [NO_TEAM] * agreed
    taken, coin = set(order), random.Random(seed)
    wishes = iter(first.tolist()), iter(second.tolist())
    while len(order) < len(first):
        for team in coin.sample((0, 1), 2)[: len(first) - len(order)]:
            order.append(pick := next(hit for hit in wishes[team] if hit not in taken))
            taken.add(pick)
            teams.append(team)
    return np.array(order, np.intp), teams
