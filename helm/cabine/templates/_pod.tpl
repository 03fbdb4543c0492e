{{/* A workload's pod. Takes `root` and `workload`. */}}
{{- define "cabine.pod" -}}
{{- $values := .root.Values }}
{{- $workload := .workload }}
{{- /* A workload's own lists add to those for every pod, and its other values win over them. */}}
{{- $pod := dict }}
{{- range list "tolerations" "extraEnv" "extraVolumes" "extraVolumeMounts" }}
{{- $_ := set $pod . (concat (get $values .) (get $workload . | default list)) }}
{{- end }}
{{- range list "nodeSelector" "affinity" "podAnnotations" "podLabels" }}
{{- $_ := set $pod . (merge (dict) (deepCopy (get $workload . | default dict)) (deepCopy (get $values .))) }}
{{- end }}
{{- $_ := set $pod "priorityClassName" ($workload.priorityClassName | default $values.priorityClassName) }}
{{- $once := eq $workload.role "topics" -}}
metadata:
  labels:
    {{- include "cabine.labels" .root | nindent 4 }}
    {{- include "cabine.own" $workload | nindent 4 }}
    {{- with $pod.podLabels }}{{ toYaml . | nindent 4 }}{{ end }}
  annotations: {{ merge (dict "checksum/settings" (toJson $workload.document | sha256sum)) $pod.podAnnotations | toJson }}
spec:
  {{- with include "cabine.serviceAccount" .root }}
  serviceAccountName: {{ quote . }}
  {{- end }}
  automountServiceAccountToken: false
  enableServiceLinks: false
  terminationGracePeriodSeconds: 45
  {{- if $once }}
  restartPolicy: OnFailure
  {{- else }}
  topologySpreadConstraints:
    {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
    - topologyKey: {{ . }}
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "cabine.selector" $.root | nindent 10 }}
          {{- include "cabine.own" $workload | nindent 10 }}
    {{- end }}
  {{- end }}
  {{- range $name, $value := pick $pod "nodeSelector" "tolerations" "affinity" "priorityClassName" }}{{ if $value }}
  {{ $name }}: {{ toJson $value }}
  {{- end }}{{ end }}
  {{- with $values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: cabine
      image: "{{ required "`image.repository` is required" $values.image.repository }}:{{ $values.image.tag | default .root.Chart.AppVersion }}"
      imagePullPolicy: {{ $values.image.pullPolicy }}
      command: [cabine]
      args: {{ toJson $workload.args }}
      env:
        - {name: CABINE_CONFIG, value: /etc/cabine/cabine.json}
        {{- range $pod.extraEnv }}
        - {{ toJson . }}
        {{- end }}
        {{- if not $once }}
        - name: POD_IP
          valueFrom: {fieldRef: {fieldPath: status.podIP}}
        - {name: CABINE_PROBES, value: "$(POD_IP):{{ int $values.probesPort }}"}
      ports:
        - {name: probes, containerPort: {{ int $values.probesPort }}}
        {{- if eq $workload.role "api" }}
        - {name: api, containerPort: {{ int $values.api.settings.port }}}
        {{- end }}
      startupProbe:
        httpGet: {path: /healthz, port: probes}
        periodSeconds: 1
        failureThreshold: 60
      livenessProbe:
        httpGet: {path: /healthz, port: probes}
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: /readyz, port: probes}
        periodSeconds: 2
        timeoutSeconds: 2
        {{- end }}
      resources: {{ toJson $workload.resources }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: settings, mountPath: /etc/cabine, readOnly: true}
        - {name: tmp, mountPath: /tmp}
        {{- if $workload.storage }}
        - {name: data, mountPath: /var/lib/cabine}
        {{- end }}
        {{- if eq $workload.role "worker" }}
        - {name: catalog, mountPath: /opt/spi, readOnly: true}
        {{- end }}
        {{- range $pod.extraVolumeMounts }}
        - {{ toJson . }}
        {{- end }}
  volumes:
    - {name: tmp, emptyDir: {}}
    - name: settings
      projected:
        defaultMode: 0440
        sources:
          - configMap: {name: {{ $workload.name }}}
          {{- range regexFindAll "\"(secrets|configmaps)/[^\"/]+/[^\"/]+\"" (toJson $workload.reads) -1 | uniq | sortAlpha }}
          {{- $parts := trimAll "\"" . | splitList "/" }}
          - {{ eq (first $parts) "secrets" | ternary "secret" "configMap" }}:
              name: {{ index $parts 1 | quote }}
              items: [{key: {{ last $parts | quote }}, path: {{ . }}}]
          {{- end }}
    {{- if eq $workload.role "worker" }}
    - {{ merge (dict "name" "catalog") (required "`catalog` must be a volume with BCB's XSDs" ($values.catalog | default nil) | default dict) | toJson }}
    {{- end }}
    {{- range $pod.extraVolumes }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
