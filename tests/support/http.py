"""A client that sends exactly what it is given."""

import http.client
import itertools
import json
from dataclasses import dataclass
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families
from urllib3 import make_headers

JSON = {"Content-Type": "application/json"}
NDJSON = {"Content-Type": "application/x-ndjson"}


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    data: bytes

    @property
    def json(self):
        return json.loads(self.data)

    @property
    def outcome(self):
        return self.headers["X-Rerank"]

    @property
    def hits(self):
        return self.json["hits"]["hits"]

    @property
    def ids(self):
        return [hit["_id"] for hit in self.hits]

    @property
    def untimed(self):
        """The status and the body, but for `took`."""
        drop = lambda pairs: {key: value for key, value in pairs if key != "took"}  # noqa: E731
        return self.status, json.loads(self.data, object_pairs_hook=drop)


class Client:
    def __init__(self, url, headers=None, tls=None):
        self.url = url
        self.tls = tls
        self.parts = urlsplit(url)
        self.headers = headers or {}
        if self.parts.username:
            self.headers |= make_headers(basic_auth=f"{self.parts.username}:{self.parts.password}")

    def using(self, headers):
        return Client(self.url, self.headers | headers, self.tls)

    def pipeline(self, name):
        return self.using({"X-Rerank-Pipeline": name})

    def send(self, method, path, body=None, headers=None):
        if isinstance(body, dict):
            body, headers = json.dumps(body).encode(), JSON | (headers or {})
        place = self.parts.hostname, self.parts.port
        if self.parts.scheme == "https":
            connection = http.client.HTTPSConnection(*place, timeout=120, context=self.tls)
        else:
            connection = http.client.HTTPConnection(*place, timeout=120)
        try:
            connection.request(method, path, body, self.headers | (headers or {}))
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())
        finally:
            connection.close()

    def get(self, path, headers=None):
        return self.send("GET", path, None, headers)

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.get("/_rerank/metrics").data.decode())
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"es_rerank_{name}" and labels.items() <= sample.labels.items()
        )

    def search(self, index, body, params="", headers=None):
        return self.send("POST", f"/{index}/_search{params}", body, headers)

    def msearch(self, lines, path="/_msearch"):
        return self.send("POST", path, ndjson(lines), NDJSON)


def ndjson(lines):
    return b"".join(
        (line if isinstance(line, bytes) else json.dumps(line).encode()) + b"\n" for line in lines
    )


def walk(clients, index, body, size, start=0):
    """The hits of every page from `start`, with the clients taking turns."""
    hits = []
    for client in itertools.cycle(clients):
        if not (page := client.search(index, body | {"from": start, "size": size}).hits):
            return hits
        hits += page
        start += size
