{{- if include "copse.hasIssuers" . }}
{{- $issuers := .Values.identity.issuers }}
{{- if include "copse.hasKubernetesIssuer" . }}
{{- $issuers = append $issuers (include "copse.kubernetesIssuer" . | fromYaml) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "copse.metadata" (list . "issuers") | nindent 2 }}
data:
  {{- merge (dict "issuers.json" (dict "issuers" $issuers | toPrettyJson)) .Values.identity.files | toYaml | nindent 2 }}
{{- end }}
