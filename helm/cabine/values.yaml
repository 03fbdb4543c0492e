# docs/production.md explains these, and ci/two-lanes-values.yaml is a whole example.
#
# No secret goes here. Wherever the settings take a file, write `secrets/NAME/KEY` or `configmaps/NAME/KEY`, and that
# one key is mounted into the pods whose role reads it.

image:
  # Required. Build it from the repository's Dockerfile.
  repository: ""
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: a volume source with BCB's XSDs, such as `configMap: {name: spi-catalog}`.
catalog: {}

kafka:
  # The settings' [kafka], less `sasl`. `bootstrap` is required.
  settings: {}
  # Each user's password is the key `password` of the Secret of the same name. With `none`, no ACL is made.
  mechanism: SCRAM-SHA-512
  # Creates topics and ACLs.
  adminUser: ""

# The settings' [schema_registry].
schemaRegistry: {}

# Each has `ispb`, `kafkaUsers` and `settings`, and may override any of `laneDefaults`.
lanes: []

laneDefaults:
  worker:
    # With two or more, each partition has a warm standby. Every worker's volume holds the whole lane.
    replicas: 2
    storage: 200Gi
    storageClassName: ""
    resources:
      requests: {cpu: "1", memory: 1Gi}
      limits: {memory: 2Gi}
  link:
    # One is active, and the others wait.
    replicas: 2
    resources:
      requests: {cpu: 500m, memory: 256Mi}
      limits: {memory: 1Gi}
  edges:
    replicas: 2
    resources:
      requests: {cpu: 250m, memory: 256Mi}
      limits: {memory: 1Gi}

api:
  # It also serves the metrics that most of the rules need.
  enabled: true
  kafkaUser: ""
  # The settings' [api], less `host`; and their [operators].
  settings:
    port: 8080
  operators: {}
  replicas: 2
  storage: 200Gi
  storageClassName: ""
  resources:
    requests: {cpu: "1", memory: 512Mi}
    limits: {memory: 2Gi}

job:
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 512Mi}

# /healthz, /readyz and /metrics.
probesPort: 9090

# Set on every pod.
nodeSelector: {}
tolerations: []
priorityClassName: ""

# All else is denied. Each list holds a NetworkPolicy's rules, as they are.
networkPolicy:
  enabled: true
  egress:
    # From every pod. `kafka` is required, and should cover the schema registry too.
    dns:
      - to:
          - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
        ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    kafka: []
    # Required: ICOM, ARQ, and an HSM if there is one.
    link: []
    # The credit check, antifraud, and wherever alerts go.
    edges: []
    # The identity provider.
    api: []
  # The peers that may reach the API's port, and the probes' port.
  apiFrom: []
  metricsFrom: []

monitoring:
  # A PrometheusRule and a PodMonitor where the Prometheus Operator is installed, and else the rules as a ConfigMap.
  enabled: true
  labels: {}
  dashboardLabels:
    grafana_dashboard: "1"
