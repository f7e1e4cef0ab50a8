"""Keeping clients that discover nodes pointed at the proxy."""

import re

# The nodes API prints each node's HTTP settings as one flat object.
_HTTP_ADDRESS = re.compile(rb'("http"\s*:\s*\{[^{}]*?"publish_address"\s*:\s*")[^"]*')


def advertise(nodes_info: bytes, address: str) -> bytes:
    """The engine's answer, with `address` (host:port) as every node's HTTP address."""
    return _HTTP_ADDRESS.sub(lambda match: match[1] + address.encode(), nodes_info)
