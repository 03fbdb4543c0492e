{{- if .Values.monitoring.enabled }}
{{- $name := include "cabine.name" . }}
{{- $labels := merge (include "cabine.labels" . | fromYaml) .Values.monitoring.labels }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels: {{ merge (dict) $labels .Values.monitoring.dashboardLabels | toJson }}
data:
  cabine.json: {{ .Files.Get "files/dashboard.json" | quote }}
---
{{- if .Capabilities.APIVersions.Has "monitoring.coreos.com/v1" }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "files/rules.yaml" | nindent 2 }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "cabine.selector" . | nindent 6 }}
  podMetricsEndpoints: [{port: probes, interval: 5s}]
{{- else }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-rules
  labels: {{ toJson $labels }}
data:
  cabine.yaml: {{ .Files.Get "files/rules.yaml" | quote }}
{{- end }}
{{- end }}
