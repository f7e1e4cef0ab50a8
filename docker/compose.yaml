# OpenSearch with the proxy in front, on http://localhost:9280:
#   docker compose -f docker/compose.yaml up --build
name: es-rerank

services:
  opensearch:
    extends:
      file: engines.yaml
      service: opensearch

  proxy:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      ES_RERANK_UPSTREAM: http://opensearch:9200
    ports:
      - 127.0.0.1:9280:9280
    volumes:
      - cache:/var/cache/es_rerank
    depends_on:
      - opensearch

volumes:
  cache:
