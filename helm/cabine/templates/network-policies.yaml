{{- with $policy := .Values.networkPolicy }}{{ if .enabled }}
{{- range $name := list "kafka" "link" }}
{{- $_ := required (printf "`networkPolicy.egress.%s` needs a rule, or no payment can leave" $name) (get $policy.egress $name | first) }}
{{- end }}
{{- range $role := list "worker" "link" "edges" "api" "topics" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "cabine.name" $ }}-{{ $role }}
  labels: {{- include "cabine.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "cabine.selector" $ | nindent 6 }}
      {{- include "cabine.own" (dict "role" $role) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  egress: {{ concat $policy.egress.dns $policy.egress.kafka (get $policy.egress $role | default list) | toJson }}
  {{- /* A rule with no peers would let everyone in. */}}
  {{- $ingress := list }}
  {{- with $policy.metricsFrom }}{{ $ingress = append $ingress (dict "from" . "ports" (list (dict "port" "probes"))) }}{{ end }}
  {{- with and (eq $role "api") $policy.apiFrom }}{{ $ingress = append $ingress (dict "from" . "ports" (list (dict "port" "api"))) }}{{ end }}
  ingress: {{ toJson $ingress }}
{{- end }}
{{- end }}{{ end }}
