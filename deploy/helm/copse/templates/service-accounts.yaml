{{- $servers := include "copse.ports" . | fromYaml | keys | sortAlpha }}
{{- range $component := concat $servers (.Values.hosts.enabled | ternary (list "host") list) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "copse.metadata" (list $ $component) | nindent 2 }}
automountServiceAccountToken: false
{{- end }}
