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
  # The settings' [kafka], less `sasl`. `bootstrap` is required. Under Strimzi, set `manage_acls: false`.
  settings: {}
  # Each user's password is the key `password` of the Secret of the same name. With `none`, no ACL is made.
  mechanism: SCRAM-SHA-512
  # Takes the name to sign in with from that Secret's key `username`, as for a managed Kafka's API keys.
  usernameInSecret: false
  # With OAUTHBEARER, the settings' [kafka.sasl.oauth].
  oauth: {}
  # Creates topics and ACLs.
  adminUser: ""

# The settings' [schema_registry].
schemaRegistry: {}

# Each has `ispb`, `kafkaUsers` and `settings`, and may override any of `laneDefaults`. One that began in format 1 has
# `upgrading: true` until it has `seal.roles`: its link and edges are then given the root keys.
lanes: []

laneDefaults:
  worker:
    # With two or more, each partition has a warm standby. A volume holds that worker's share: see docs/production.md.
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

# No pod is given its token.
serviceAccount:
  create: false
  # The release's name if one is created, and otherwise the namespace's default.
  name: ""
  annotations: {}

# Set on every pod. More can be added under `api`, `job`, or a lane's `worker`, `link` or `edges`, for that alone.
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}
podLabels: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# All else is denied. Each list holds a NetworkPolicy's rules, as they are.
networkPolicy:
  enabled: true
  egress:
    # From every pod. `kafka` is required, and should cover the schema registry and OAuth too.
    dns:
      - to:
          - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
        ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    kafka: []
    # Required: ICOM, ARQ, and an HSM if there is one.
    link: []
    # The credit check, antifraud, and wherever alerts go.
    edges: []
    # The identity provider, and PostgreSQL if `api.settings.database` names one.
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
