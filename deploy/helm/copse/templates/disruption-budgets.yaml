{{- range $component, $_ := include "copse.ports" . | fromYaml }}
{{- $budget := (get $.Values $component).disruptionBudget }}
{{- if $budget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "copse.metadata" (list $ $component) | nindent 2 }}
spec:
  maxUnavailable: {{ $budget.maxUnavailable }}
  # No pod is ready during a database outage, and that must not block a node drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "copse.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- end }}
