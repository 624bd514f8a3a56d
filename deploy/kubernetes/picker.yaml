# NOT RUN: checked against the schemas, but never deployed. See docs/scaling.md.
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata:
  name: drover
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: drover
  targetPorts:
    - number: 7430
  endpointPickerRef:
    name: drover-picker
    port: {number: 9002}
    # Any pod can answer, so losing the picker need not fail requests.
    failureMode: FailOpen
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: drover-picker
data:
  picker.yaml: |
    apiVersion: inference.networking.x-k8s.io/v1alpha1
    kind: EndpointPickerConfig
    plugins:
      - type: metrics-data-source
        parameters: {scheme: http, path: /metrics}
      # The built-in mapping also wants vLLM's LoRA and block metrics, which Drover lacks.
      - type: core-metrics-extractor
        parameters:
          defaultEngine: drover
          engineConfigs:
            - name: drover
              queuedRequestsSpec: vllm:num_requests_waiting
              runningRequestsSpec: vllm:num_requests_running
              kvUsageSpec: vllm:kv_cache_usage_perc
      - type: prefix-cache-scorer
      - type: queue-scorer
      - type: kv-cache-utilization-scorer
    schedulingProfiles:
      - name: default
        plugins:
          - {pluginRef: prefix-cache-scorer, weight: 3}
          - {pluginRef: queue-scorer, weight: 2}
          - {pluginRef: kv-cache-utilization-scorer, weight: 2}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: drover-picker
spec:
  # Which pod holds which prefix is known only in the picker's memory.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: drover-picker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: drover-picker
    spec:
      serviceAccountName: drover-picker
      # Responses pass through the picker, so it gets as long to finish as Drover does.
      terminationGracePeriodSeconds: 140
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: picker
          image: registry.k8s.io/gateway-api-inference-extension/epp:v1.5.0
          args:
            - --pool-name=drover
            - --pool-namespace=$(NAMESPACE)
            - --config-file=/etc/picker/picker.yaml
            - --zap-encoder=json
            - --tracing=false
            - --enable-pprof=false
            # Checking callers of its own metrics would take a ClusterRole.
            - --metrics-endpoint-auth=false
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: grpc, containerPort: 9002}
            - {name: grpc-health, containerPort: 9003}
            - {name: metrics, containerPort: 9090}
          livenessProbe:
            grpc: {port: 9003, service: inference-extension}
            initialDelaySeconds: 15
          readinessProbe:
            grpc: {port: 9003, service: inference-extension}
            periodSeconds: 2
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/picker, readOnly: true}
      volumes:
        - name: config
          configMap: {name: drover-picker}
---
apiVersion: v1
kind: Service
metadata:
  name: drover-picker
spec:
  selector:
    app.kubernetes.io/name: drover-picker
  ports:
    - {name: grpc, port: 9002, targetPort: grpc, appProtocol: http2}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: drover-picker
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drover-picker
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [inference.networking.k8s.io]
    resources: [inferencepools]
    verbs: [get, list, watch]
  # Unused here, but the picker watches these wherever their CRDs are installed.
  - apiGroups: [inference.networking.x-k8s.io]
    resources: [inferenceobjectives, inferencemodelrewrites]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drover-picker
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: drover-picker}
subjects:
  - {kind: ServiceAccount, name: drover-picker}
