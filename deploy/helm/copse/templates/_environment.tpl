{{/* Renders the environment variables of one server as a map. Takes (list $ component port). */}}
{{- define "copse.settings" -}}
{{- $root := first . }}
{{- $component := index . 1 }}
{{- with $root.Values }}
COPSE_LISTEN: "{{ .bindAddress }}:{{ last $ }}"
COPSE_PROBE_LISTEN: "{{ .bindAddress }}:7079"
COPSE_KEY_FILE: /etc/copse/key/keys
COPSE_MAX_CONNECTION_AGE: "{{ int .maxConnectionAge }}"
COPSE_DRAIN_DELAY: "{{ int .drainDelay }}"
COPSE_LOG: {{ quote .log.level }}
COPSE_LOG_FORMAT: {{ .log.format }}
{{- if ne $component "tree" }}
COPSE_TREE_URL: {{ include "copse.url" (list $root "tree") }}
{{- end }}
{{- if eq $component "gateway" }}
COPSE_WORKFLOW_URL: {{ include "copse.url" (list $root "workflow") }}
{{- $service := printf "%s-gateway" (include "copse.name" $root) }}
{{- $inNamespace := printf "%s.%s" $service $root.Release.Namespace }}
{{- $serviceHosts := list $service $inNamespace (print $inNamespace ".svc") (print $inNamespace ".svc.cluster.local") }}
COPSE_ALLOWED_HOSTS: {{ concat $serviceHosts .allowedHosts (.ingress.enabled | ternary (list .ingress.host) list) | join "," | quote }}
{{- else }}
COPSE_DATABASE_URL:
  secretKeyRef: {name: {{ quote .database.existingSecret }}, key: {{ quote .database.secretKey }}}
{{- if .database.caSecret }}
PGSSLMODE: verify-full
PGSSLROOTCERT: /etc/copse/database/ca.crt
{{- end }}
{{- end }}
{{- if .tls.existingSecret }}
COPSE_TLS_CERT: /etc/copse/tls/tls.crt
COPSE_TLS_KEY: /etc/copse/tls/tls.key
COPSE_TLS_CA: /etc/copse/tls/ca.crt
{{- end }}
{{- if include "copse.hasIssuers" $root }}
COPSE_ISSUERS_FILE: /etc/copse/issuers/issuers.json
{{- end }}
{{- if .metrics.enabled }}
COPSE_METRICS_LISTEN: "{{ .bindAddress }}:9464"
{{- end }}
{{- if .tracing.endpoint }}
OTEL_EXPORTER_OTLP_ENDPOINT: {{ quote .tracing.endpoint }}
COPSE_TRACE_CONTENT: {{ quote .tracing.content }}
{{- end }}
{{- end }}
{{- end }}

{{/* Renders the environment variables of a host as a map. */}}
{{- define "copse.hostSettings" -}}
COPSE_ADDRESS: http{{ if .Values.tls.existingSecret }}s{{ end }}://{{ include "copse.name" . }}-gateway.{{ .Release.Namespace }}.svc:7070
COPSE_NAMESPACE: {{ quote .Values.hosts.namespace }}
COPSE_TOKEN_FILE: /etc/copse/token/token
COPSE_WORK_DIR: /work/runs
COPSE_LOG: {{ quote .Values.log.level }}
COPSE_LOG_FORMAT: {{ .Values.log.format }}
HOME: /home/copse
# The image's value is on the read-only file system.
XDG_DATA_HOME: /home/copse/.local/share
{{- if .Values.tls.existingSecret }}
COPSE_TLS_CA: /etc/copse/tls/ca.crt
{{- end }}
{{- end }}

{{/*
Renders a container's env list. Takes (list settings extraEnv), where settings is a YAML map from each name
to a value or a valueFrom. extraEnv overrides a variable of the same name.
*/}}
{{- define "copse.environment" -}}
{{- $settings := first . | fromYaml }}
{{- range last . }}
{{- $_ := unset $settings .name }}
{{- end }}
{{- $variables := list }}
{{- range $name, $value := $settings }}
{{- $variables = append $variables (dict "name" $name (kindIs "map" $value | ternary "valueFrom" "value") $value) }}
{{- end }}
{{- concat $variables (last .) | toYaml }}
{{- end }}
