# Throwaway engines for the integration tests: security off, each on a free loopback port.
x-elasticsearch: &elasticsearch
  environment:
    discovery.type: single-node
    xpack.security.enabled: "false"
    cluster.routing.allocation.disk.threshold_enabled: "false"
    ES_JAVA_OPTS: -Xms1g -Xmx1g
  ports:
    - 127.0.0.1::9200

services:
  elasticsearch-8:
    <<: *elasticsearch
    image: elasticsearch:8.19.4

  elasticsearch-9:
    <<: *elasticsearch
    image: elasticsearch:9.1.4

  opensearch:
    image: opensearchproject/opensearch:3.5.0
    environment:
      discovery.type: single-node
      cluster.routing.allocation.disk.threshold_enabled: "false"
      DISABLE_INSTALL_DEMO_CONFIG: "true"
      DISABLE_SECURITY_PLUGIN: "true"
      OPENSEARCH_JAVA_OPTS: -Xms1g -Xmx1g
    ports:
      - 127.0.0.1::9200
