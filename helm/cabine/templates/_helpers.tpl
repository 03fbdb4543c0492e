{{- define "cabine.name" -}}
{{ .Release.Name | trunc 30 | trimSuffix "-" }}
{{- end }}

{{- define "cabine.selector" -}}
app.kubernetes.io/name: cabine
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "cabine.labels" -}}
{{ include "cabine.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The labels that tell one workload from the others. */}}
{{- define "cabine.own" -}}
app.kubernetes.io/component: {{ .role }}
{{- with .ispb }}
cabine/lane: {{ quote . }}
{{- end }}
{{- end }}

{{- define "cabine.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (.Values.serviceAccount.create | ternary (include "cabine.name" .) "") }}
{{- end }}

{{/* Helm sorts every map, so a lane must say what the order of a settings file would. */}}
{{- define "cabine.requireOrder" -}}
{{- range $name, $validator := .settings.validators }}
  {{- if and (gt (len $.settings.validators) 1) (not (hasKey $validator "order")) }}
    {{- fail (print "in lane " $.ispb ", the validator " $name " needs an `order`") }}
  {{- end }}
{{- end }}
{{- range $name, $client := .settings.clients }}
  {{- if and (gt (len $client.keys) 1) (not $client.active) }}
    {{- fail (print "in lane " $.ispb ", the client " $name " has several keys, and needs `active`") }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
Every workload, as JSON. Each has its own settings, so that a change to one lane restarts no other, and `reads`: the
parts of them whose files it needs.
*/}}
{{- define "cabine.workloads" -}}
{{- $values := .Values }}
{{- $prefix := include "cabine.name" . }}
{{- $workloads := list }}
{{- $lanes := dict }}
{{- $granted := dict }}
{{- $seals := list }}
{{- $clients := list }}
{{- $_ := required "`lanes` needs at least one lane" ($values.lanes | first) }}
{{- range $lane := $values.lanes }}
  {{- if hasKey $lanes $lane.ispb }}{{ fail (print "the lane " $lane.ispb " is listed twice") }}{{ end }}
  {{- $own := merge (dict "catalog" "/opt/spi") $lane.settings }}
  {{- $users := $lane.kafkaUsers | default dict }}
  {{- $_ := set $lanes $lane.ispb $own }}
  {{- $roots := omit $own.seal "roles" }}
  {{- $seals = append $seals $roots }}
  {{- $clients = append $clients $own.clients }}

  {{- include "cabine.requireOrder" $lane }}
  {{- if not (hasKey $own.seal.keys $own.seal.active) }}{{ fail (print "in lane " $lane.ispb ", `seal.active` is not one of `seal.keys`") }}{{ end }}
  {{- $roleKeys := $own.seal.roles | default dict }}
  {{- if not (or $lane.upgrading (and $roleKeys.link $roleKeys.edges)) }}
    {{- fail (print "lane " $lane.ispb " needs `seal.roles.link` and `seal.roles.edges` or, until it has them, `upgrading: true`") }}
  {{- end }}
  {{- $forWorker := list $own.icom.spi_certificates (first $own.signing).certificate }}
  {{- range $own.clients }}{{ $forWorker = append $forWorker .keys }}{{ end }}
  {{- $reads := dict
    "worker" $forWorker
    "link" (list $own.signing $own.icom.tls $own.icom.ca $own.icom.crls)
    "edges" (list $own.credit_check $own.validators $own.antifraud $own.notify) }}
  {{- $commands := dict "worker" (list "worker") "link" (list "link" "--no-edges") "edges" (list "edges") }}
  {{- $named := omit $users "worker" "link" "edges" }}
  {{- range $role := list "worker" "link" "edges" }}
    {{- $workload := merge (dict) (deepCopy (get $lane $role | default dict)) (deepCopy (get $values.laneDefaults $role)) }}
    {{- $workloads = append $workloads (merge (dict
      "name" (printf "%s-%s-%s" $prefix (lower $lane.ispb) $role) "role" $role "ispb" $lane.ispb "user" (get $users $role)
      "args" (get $commands $role) "reads" (append (get $reads $role) (get $roleKeys $role | default $roots))
      "document" (dict "lanes" (dict $lane.ispb $own))) $workload) }}
    {{- $_ := set $named $role (list (get $users $role)) }}
  {{- end }}
  {{- if $values.api.enabled }}{{ $_ := set $named "api" (list $values.api.kafkaUser) }}{{ end }}
  {{- $_ := set $granted $lane.ispb (merge (dict "kafka_users" (eq $values.kafka.mechanism "none" | ternary dict $named)) $own) }}
{{- end }}

{{- $workloads = append $workloads (merge (dict
  "name" (print $prefix "-topics") "role" "topics" "user" $values.kafka.adminUser "args" (list "topics") "reads" $seals
  "document" (dict "lanes" $granted)) $values.job) }}
{{- with $values.api }}{{ if .enabled }}
  {{- $_ := required "`api.settings.oidc` is required, unless `api.enabled` is false" .settings.oidc }}
  {{- $workloads = append $workloads (merge (dict
    "name" (print $prefix "-api") "role" "api" "user" .kafkaUser "args" (list "api") "reads" (list $seals $clients .settings)
    "document" (dict "lanes" $lanes "operators" .operators "api" (merge (dict "host" "0.0.0.0") .settings)))
    (omit . "enabled" "kafkaUser" "settings" "operators")) }}
{{- end }}{{ end }}

{{- $_ := required "`kafka.settings.bootstrap` is required" $values.kafka.settings.bootstrap }}
{{- range $workloads }}
  {{- $kafka := deepCopy $values.kafka.settings }}
  {{- if ne $values.kafka.mechanism "none" }}
    {{- $user := required (printf "%s needs a Kafka user" .name) .user | default "" }}
    {{- $sasl := dict "mechanism" $values.kafka.mechanism "user" $user "password" (dict "file" (printf "secrets/%s/password" $user)) }}
    {{- if $values.kafka.usernameInSecret }}{{ $_ := set $sasl "user" (dict "file" (printf "secrets/%s/username" $user)) }}{{ end }}
    {{- with $values.kafka.oauth }}{{ $_ := set $sasl "oauth" . }}{{ end }}
    {{- $_ := set $kafka "sasl" $sasl }}
  {{- end }}
  {{- $_ := set .document "kafka" $kafka }}
  {{- $_ := set .document "data_dir" "/var/lib/cabine" }}
  {{- if $values.schemaRegistry }}{{ $_ := set .document "schema_registry" $values.schemaRegistry }}{{ end }}
  {{- $_ := set . "reads" (list .reads $kafka $values.schemaRegistry) }}
{{- end }}
{{- toJson $workloads }}
{{- end }}
