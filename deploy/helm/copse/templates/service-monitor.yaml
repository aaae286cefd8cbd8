{{- $monitor := .Values.metrics.serviceMonitor }}
{{- if $monitor.enabled }}
{{- $metadata := include "copse.metadata" (list . "metrics") | fromYaml }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- mergeOverwrite $metadata (dict "labels" $monitor.labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "copse.releaseSelector" . | nindent 6 }}
  # Only the headless Services have this port, so each pod is one target.
  endpoints:
    - {port: metrics, path: /metrics, interval: {{ $monitor.interval }}}
{{- end }}
