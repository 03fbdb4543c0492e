# Two lanes and the API. Every address is on loopback, and stands for one of your own.
image:
  repository: localhost/cabine

catalog:
  configMap: {name: spi-catalog}

kafka:
  settings:
    bootstrap: 127.0.0.1:9093
    ca: configmaps/trust/kafka-ca.pem
  adminUser: cabine-admin

lanes:
  - ispb: "99999010"
    kafkaUsers: {worker: 99999010-worker, link: 99999010-link, edges: 99999010-edges, core: [99999010-core]}
    settings:
      seal:
        active: "1"
        keys: {"1": {file: secrets/first/99999010-seal.key}}
        roles: {link: {file: secrets/first/99999010-link.keys}, edges: {file: secrets/first/99999010-edges.keys}}
      clients:
        core:
          keys: {"1": {file: secrets/first/99999010-core.key}}
          api_keys: [{file: secrets/first/99999010-api.key}]
      signing:
        - {certificate: secrets/first/99999010-signing.pem, key: {file: secrets/first/99999010-signing.key}}
      icom:
        url: https://127.0.0.1:16422
        ca: configmaps/trust/ca.pem
        spi_certificates: [configmaps/trust/spi-signing.pem]
        tls: {certificate: secrets/first/99999010-tls.pem, key: {file: secrets/first/99999010-tls.key}}
      conta_pi:
        statement: {url: "https://127.0.0.1:1130"}
      credit_check:
        url: https://127.0.0.1:8443/credit-check
        ca: configmaps/trust/ca.pem
        tls: {certificate: secrets/bank/server.pem, key: {file: secrets/bank/server.key}}
      controls:
        rules: [{name: large payments, maximum_cents: 5000000000, approvals: 2}]
        brake: {caps: [{window_seconds: 3600, amount_cents: 20000000000}]}

  - ispb: "99999020"
    kafkaUsers: {worker: 99999020-worker, link: 99999020-link, edges: 99999020-edges, core: [99999020-core]}
    worker: {replicas: 3, storage: 500Gi}
    settings:
      partitions: 2
      seal:
        active: "1"
        keys: {"1": {file: secrets/second/99999020-seal.key}}
        roles: {link: {file: secrets/second/99999020-link.keys}, edges: {file: secrets/second/99999020-edges.keys}}
      clients:
        core:
          keys: {"1": {file: secrets/second/99999020-core.key}}
      signing:
        - {certificate: secrets/second/99999020-signing.pem, key: {file: secrets/second/99999020-signing.key}}
      icom:
        url: https://127.0.0.1:16422
        ca: configmaps/trust/ca.pem
        spi_certificates: [configmaps/trust/spi-signing.pem]
        tls: {certificate: secrets/second/99999020-tls.pem, key: {file: secrets/second/99999020-tls.key}}
      conta_pi:
        statement: {url: "https://127.0.0.1:1130"}
      credit_check:
        url: https://127.0.0.1:8443/credit-check
        ca: configmaps/trust/ca.pem
        tls: {certificate: secrets/bank/server.pem, key: {file: secrets/bank/server.key}}
      controls:
        brake: {caps: [{window_seconds: 3600, amount_cents: 2000000000}]}

api:
  kafkaUser: cabine-api
  settings:
    url: https://127.0.0.1
    session_key: {file: secrets/console/session.key}
    oidc:
      issuer: https://127.0.0.1:9443
      client_id: cabine
      client_secret: {file: secrets/console/oidc.key}
  operators:
    operator: {subject: operator, roles: {"99999010": [operate], "99999020": [view]}}

networkPolicy:
  egress:
    kafka: [{to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kafka}}}]}]
    link: [{to: [{ipBlock: {cidr: 127.0.0.1/32}}], ports: [{port: 16422}, {port: 1130}]}]
    edges: [{to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: core}}}], ports: [{port: 8443}]}]
    api: [{to: [{ipBlock: {cidr: 127.0.0.1/32}}], ports: [{port: 9443}]}]
  apiFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: core}}}]
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
