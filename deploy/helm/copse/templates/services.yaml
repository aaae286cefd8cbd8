{{- $scheme := .Values.tls.existingSecret | empty | ternary "h2c" "https" }}
{{- $traefikAnnotations := .Values.ingress.enabled | ternary (dict "traefik.ingress.kubernetes.io/service.serversscheme" $scheme) dict }}
{{- range $component, $port := include "copse.ports" . | fromYaml }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "copse.metadata" (list $ $component) | nindent 2 }}
  {{- with and (eq $component "gateway") (merge dict $.Values.service.annotations $traefikAnnotations) }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ eq $component "gateway" | ternary $.Values.service.type "ClusterIP" }}
  selector:
    {{- include "copse.selector" (list $ $component) | nindent 4 }}
  ports:
    - {name: grpc, port: {{ $port }}, targetPort: grpc}
---
# A headless Service that resolves to every ready pod, for clients that load-balance per call.
apiVersion: v1
kind: Service
metadata:
  {{- include "copse.metadata" (list $ $component "headless") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "copse.selector" (list $ $component) | nindent 4 }}
  ports:
    - {name: grpc, port: {{ $port }}, targetPort: grpc}
    {{- /* Not on the other Service, which a load balancer may expose. */}}
    {{- if $.Values.metrics.enabled }}
    - {name: metrics, port: 9464, targetPort: metrics}
    {{- end }}
{{- end }}
