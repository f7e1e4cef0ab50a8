# From the top of the checkout: docker build -f docker/Dockerfile -t es-rerank .
FROM python:3.12-slim AS build
COPY pyproject.toml README.md /source/
COPY es_rerank /source/es_rerank
COPY mappings /source/mappings
RUN python -m venv /opt/es-rerank && /opt/es-rerank/bin/pip install --no-cache-dir /source
# The default model goes into the image, so that a container starts without network access.
RUN ES_RERANK_CACHE_DIR=/cache /opt/es-rerank/bin/python -c \
    "import es_rerank; es_rerank.rerank('ready', ['ready'])"

FROM python:3.12-slim
RUN useradd --uid 10001 --no-create-home rerank
COPY --from=build /opt/es-rerank /opt/es-rerank
COPY --from=build --chown=10001:10001 /cache /var/cache/es_rerank
ENV PATH=/opt/es-rerank/bin:$PATH \
    ES_RERANK_HOST=0.0.0.0 \
    ES_RERANK_CACHE_DIR=/var/cache/es_rerank \
    HF_HOME=/var/cache/es_rerank/huggingface
USER 10001
EXPOSE 9280
HEALTHCHECK --interval=10s --start-period=30s CMD ["python", "-c", \
    "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9280/_rerank/health')"]
ENTRYPOINT ["es-rerank"]
CMD ["serve"]
