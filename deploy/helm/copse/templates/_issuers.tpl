{{/* Renders "true" if the servers accept this cluster's service-account tokens. */}}
{{- define "copse.hasKubernetesIssuer" -}}
{{ if or .Values.hosts.enabled .Values.identity.kubernetes.rules }}true{{ end }}
{{- end }}

{{/* Renders "true" if the servers have an issuers file. */}}
{{- define "copse.hasIssuers" -}}
{{ if or (include "copse.hasKubernetesIssuer" .) .Values.identity.issuers }}true{{ end }}
{{- end }}

{{/* Renders this cluster's entry of the issuers file. Its paths are in copse.issuersVolume. */}}
{{- define "copse.kubernetesIssuer" -}}
{{- $cluster := .Values.identity.kubernetes -}}
name: k8s
issuer: {{ quote $cluster.issuer }}
audience: {{ quote $cluster.audience }}
jwks_url: {{ quote $cluster.jwksUrl }}
ca_file: k8s-ca.crt
bearer_token_file: k8s-token
rules:
  {{- if .Values.hosts.enabled }}
  - claims: {sub: "system:serviceaccount:{{ .Release.Namespace }}:{{ include "copse.name" . }}-host"}
    kind: host
    namespaces: [{{ quote .Values.hosts.namespace }}]
  {{- end }}
  {{- with $cluster.rules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Renders the volume with the issuers file, and the credentials that fetch this cluster's keys. */}}
{{- define "copse.issuersVolume" -}}
name: issuers
projected:
  sources:
    - configMap: {name: {{ include "copse.name" . }}-issuers}
    {{- if include "copse.hasKubernetesIssuer" . }}
    - serviceAccountToken: {path: k8s-token}
    - configMap:
        name: kube-root-ca.crt
        items:
          - {key: ca.crt, path: k8s-ca.crt}
    {{- end }}
{{- end }}
