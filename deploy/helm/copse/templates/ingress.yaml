{{- define "copse.nginxAnnotations" -}}
# This protocol passes any request over HTTP/2, so it also serves JSON, MCP and the console.
nginx.ingress.kubernetes.io/backend-protocol: GRPC{{ if .Values.tls.existingSecret }}S{{ end }}
# Watches and polls stay open.
nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"
# The gateway limits each message. A limit on the body would end a long client stream.
nginx.ingress.kubernetes.io/proxy-body-size: "0"
{{- end }}

{{- $ingress := .Values.ingress }}
{{- if $ingress.enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "copse.metadata" (list . "gateway") | nindent 2 }}
  annotations:
    {{- merge dict $ingress.annotations (include "copse.nginxAnnotations" . | fromYaml) (dict "traefik.ingress.kubernetes.io/router.tls" "true") | toYaml | nindent 4 }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  # Calls carry tokens, and gRPC clients negotiate HTTP/2 through TLS.
  tls:
    - hosts: [{{ quote $ingress.host }}]
      {{- with $ingress.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote $ingress.host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "copse.name" . }}-gateway
                port: {name: grpc}
{{- end }}
