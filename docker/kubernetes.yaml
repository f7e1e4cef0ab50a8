# The proxy as a sidecar: the application searches http://127.0.0.1:9280, and nothing outside the
# pod can reach it. Replace the two images and the engine's address. Needs Kubernetes 1.29.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  selector:
    matchLabels:
      app: shop
  template:
    metadata:
      labels:
        app: shop
    spec:
      # A Service named es-rerank would otherwise set ES_RERANK_* variables of its own.
      enableServiceLinks: false
      containers:
        - name: shop
          image: shop:latest
          env:
            - name: ELASTICSEARCH_URL
              value: http://127.0.0.1:9280
      initContainers:
        - name: es-rerank
          image: es-rerank:latest
          # This makes it a sidecar, which starts before the application and stops after it.
          restartPolicy: Always
          env:
            - name: ES_RERANK_UPSTREAM
              value: http://elasticsearch:9200
            - name: ES_RERANK_HOST
              value: 127.0.0.1
            - name: ES_RERANK_THREADS
              value: "2"
            - name: ES_RERANK_STORE_MAX_MB
              value: "2000"
          # The kubelet's own HTTP probe cannot reach a loopback port.
          startupProbe:
            exec:
              command:
                - python
                - -c
                - import urllib.request; urllib.request.urlopen('http://127.0.0.1:9280/_rerank/health')
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            exec:
              command:
                - python
                - -c
                - import urllib.request; urllib.request.urlopen('http://127.0.0.1:9280/_rerank/live')
            periodSeconds: 20
            timeoutSeconds: 5
          resources:
            requests:
              cpu: "2"
              memory: 512Mi
              ephemeral-storage: 3Gi
            limits:
              memory: 2Gi
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
