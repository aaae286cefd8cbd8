{{/* Maps each component to its port. The per-component templates below take (list $ component). */}}
{{- define "copse.ports" -}}
gateway: 7070
tree: 7071
workflow: 7072
{{- end }}

{{/* The resource name prefix, truncated so that it fits in a DNS label with the suffix "-workflow-headless". */}}
{{- define "copse.name" -}}
{{ contains "copse" .Release.Name | ternary .Release.Name (printf "%s-copse" .Release.Name) | trunc 45 | trimSuffix "-" }}
{{- end }}

{{- define "copse.releaseSelector" -}}
app.kubernetes.io/name: copse
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "copse.selector" -}}
{{ include "copse.releaseSelector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Renders a resource's metadata. An optional third list item is appended to the name as a suffix. */}}
{{- define "copse.metadata" -}}
{{- $root := first . -}}
name: {{ include "copse.name" $root }}-{{ rest . | join "-" }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "copse.selector" (slice . 0 2) | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* The DNS name that resolves to every ready pod of a component. */}}
{{- define "copse.headlessHost" -}}
{{ include "copse.name" (first .) }}-{{ last . }}-headless.{{ (first .).Release.Namespace }}.svc
{{- end }}

{{- define "copse.url" -}}
{{- $port := get (include "copse.ports" . | fromYaml) (last .) -}}
http{{ if (first .).Values.tls.existingSecret }}s{{ end }}://{{ include "copse.headlessHost" . }}:{{ $port }}
{{- end }}
