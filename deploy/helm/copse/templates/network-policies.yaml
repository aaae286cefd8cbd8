{{- $policy := .Values.networkPolicy }}
{{- $callers := dict "tree" (list "gateway" "workflow") "workflow" (list "gateway") "gateway" (.Values.hosts.enabled | ternary (list "host") list) }}
{{- $clients := concat $policy.clients (.Values.ingress.enabled | ternary $policy.ingressControllers list) }}
{{- $scrapers := concat $policy.metricsClients (.Values.metrics.serviceMonitor.enabled | ternary $policy.serviceMonitorScrapers list) }}
{{- if $policy.enabled }}
{{- range $component, $port := include "copse.ports" . | fromYaml }}
{{- $peers := eq $component "gateway" | ternary $clients $policy.directClients }}
{{- range get $callers $component }}
{{- $labels := include "copse.selector" (list $ .) | fromYaml }}
{{- $peers = append $peers (dict "podSelector" (dict "matchLabels" $labels)) }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "copse.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "copse.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  # A rule with no peers would allow all traffic, so it is omitted. Kubelet probes need no rule.
  ingress:
    {{- with $peers }}
    - ports: [{port: {{ $port }}}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- with and $.Values.metrics.enabled $scrapers }}
    - ports: [{port: 9464}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
  {{- with $policy.egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to:
        - podSelector:
            matchLabels:
              {{- include "copse.releaseSelector" $ | nindent 14 }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- if .Values.hosts.enabled }}
---
# A host accepts no connections.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "copse.metadata" (list . "host") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "copse.selector" (list . "host") | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.hosts.egress }}, Egress{{ end }}]
  {{- with .Values.hosts.egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to:
        - podSelector:
            matchLabels:
              {{- include "copse.selector" (list $ "gateway") | nindent 14 }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
