"""Simulated users of a running proxy."""

import json
import random
from itertools import islice

from benchmarks.users import arrivals


def visit(client, index, queries, relevance, count, seed=0):
    """`relevance(query, hit)` is from 0 to 1. Returns the responses."""
    chance, events, responses = random.Random(seed), [], []
    for user in islice(arrivals(chance), count):
        query = chance.choice(queries)
        body = {"query": {"match": {"body": query}}, "ext": {"ubi": {"client_id": user.name}}}
        responses.append(response := client.search(index, body))
        page = [(hit["_id"], relevance(query, hit)) for hit in response.hits]
        events += user.events(response.json["ext"]["ubi"]["query_id"], page, chance)
    for start in range(0, len(events), 1000):
        sent = json.dumps(events[start : start + 1000]).encode()
        assert client.send("POST", "/_rerank/events", sent).status == 202
    return responses
