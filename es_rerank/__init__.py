"""A drop-in proxy that reranks Elasticsearch and OpenSearch results."""

import os

# Both libraries read these once, on import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
