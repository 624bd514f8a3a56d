# NOT RUN: checked against the schemas, but never deployed. See docs/scaling.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: drover
data:
  config.toml: |
    default_model = "coder"

    [server]
    api_keys_file = "/etc/drover/keys/api-keys"
    # The endpoint picker sends no key. The HTTPRoute keeps /metrics inside the cluster.
    keyless_metrics = true
    # Kubernetes leaves a volume's root to root, and the service must own these.
    state_dir = "/var/lib/drover/state"
    models_dir = "/var/lib/drover/models"
    drain_timeout = "120s"
    log_format = "json"

    [models.coder]
    source = "unsloth/Qwen3.5-4B-GGUF:Q4_K_M"
    context = 16384
    # So that a pod is ready only once it can answer.
    preload = true
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: drover
spec:
  replicas: 2
  # A new pod downloads its model first.
  progressDeadlineSeconds: 1800
  selector:
    matchLabels:
      app.kubernetes.io/name: drover
  template:
    metadata:
      labels:
        app.kubernetes.io/name: drover
    spec:
      automountServiceAccountToken: false
      # Kubernetes would otherwise add DROVER_* variables for the Services.
      enableServiceLinks: false
      # Longer than preStop and drain_timeout together.
      terminationGracePeriodSeconds: 140
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: drover
      containers:
        - name: drover
          # Replace this with where you pushed the image of deploy/Dockerfile.
          image: registry.example/drover:latest
          # gRPC stays on loopback, for `kubectl exec`.
          args: [serve, --http, "0.0.0.0:7430"]
          env:
            - name: DROVER_CONFIG
              value: /etc/drover/config/config.toml
          ports:
            - name: http
              containerPort: 7430
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
          lifecycle:
            # The gateway does not retry a 503, so it needs time to drop the pod before SIGTERM.
            preStop:
              sleep: {seconds: 10}
          resources:
            requests: {cpu: "4", memory: 10Gi, ephemeral-storage: 5Gi}
            # Drover sizes its threads and caches by these. With the CUDA image, add `nvidia.com/gpu: 1`.
            limits: {cpu: "4", memory: 10Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/drover/config, readOnly: true}
            - {name: keys, mountPath: /etc/drover/keys, readOnly: true}
            - {name: data, mountPath: /var/lib/drover}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: drover}
        - name: keys
          secret: {secretName: drover-keys}
        - name: data
          emptyDir: {}
        - name: tmp
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: drover
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: drover
---
# For the routes that the endpoint picker cannot parse.
apiVersion: v1
kind: Service
metadata:
  name: drover
spec:
  selector:
    app.kubernetes.io/name: drover
  ports:
    - {name: http, port: 7430, targetPort: http}
