# NOT RUN: checked against the schemas, but never deployed. See docs/scaling.md.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: drover
spec:
  # Any class that supports the Inference Extension.
  gatewayClassName: agentgateway
  listeners:
    # API keys cross this listener, so it is HTTPS.
    - name: https
      port: 443
      protocol: HTTPS
      tls:
        certificateRefs:
          - name: drover-tls
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: drover
spec:
  parentRefs:
    - name: drover
  rules:
    - matches:
        - path: {type: Exact, value: /v1/chat/completions}
        - path: {type: Exact, value: /v1/completions}
        - path: {type: Exact, value: /v1/responses}
        - path: {type: Exact, value: /v1/embeddings}
      backendRefs:
        - {group: inference.networking.k8s.io, kind: InferencePool, name: drover}
      # No limit, since a tool loop can run for a long time.
      timeouts: {request: 0s}
    # The picker parses only OpenAI's bodies, and would refuse these.
    - matches:
        - path: {type: Exact, value: /v1/rerank}
        - path: {type: PathPrefix, value: /v1/messages}
        - path: {type: PathPrefix, value: /v1/models}
      backendRefs:
        - {name: drover, port: 7430}
      timeouts: {request: 0s}
