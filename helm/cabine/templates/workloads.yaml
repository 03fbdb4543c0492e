{{- range $workload := include "cabine.workloads" . | fromJsonArray }}
{{- $labels := print (include "cabine.labels" $) "\n" (include "cabine.own" .) }}
{{- $selector := print (include "cabine.selector" $) "\n" (include "cabine.own" .) }}
{{- $pod := include "cabine.pod" (dict "root" $ "workload" .) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .name }}
  labels: {{- $labels | nindent 4 }}
data:
  cabine.json: {{ toPrettyJson .document | quote }}
---
{{- if eq .role "topics" }}
# Not a hook of Helm's: the other pods restart until it is done, so `--wait` waits for both together. A Job cannot be
# changed, and `helm template` always gives the first revision. So its name has a hash, and Argo CD makes it anew.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .name }}-{{ $.Release.Revision }}-{{ sha256sum $pod | trunc 8 }}
  labels: {{- $labels | nindent 4 }}
  annotations:
    argocd.argoproj.io/hook: Sync
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation
spec:
  backoffLimit: 10
  template: {{- $pod | nindent 4 }}
{{- else }}
apiVersion: apps/v1
kind: {{ empty .storage | ternary "Deployment" "StatefulSet" }}
metadata:
  name: {{ .name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ int .replicas }}
  minReadySeconds: 5
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template: {{- $pod | nindent 4 }}
  {{- if .storage }}
  serviceName: {{ .name }}
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ .storage }}}}
        {{- with .storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .name }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $selector | nindent 4 }}
  {{- if eq .role "api" }}
  ports: [{name: api, port: {{ int $.Values.api.settings.port }}, targetPort: api}]
  {{- else }}
  clusterIP: None
  {{- end }}
  {{- else }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .name }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
{{- end }}
