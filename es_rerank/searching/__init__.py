"""Answering each form of search: from the request, by way of the engine, to the page."""
