{{/* Renders the fields of a pod's spec that servers and hosts share. Takes (list $ component). */}}
{{- define "copse.podSettings" -}}
{{- $values := (first .).Values -}}
serviceAccountName: {{ include "copse.name" (first .) }}-{{ last . }}
automountServiceAccountToken: false
# Service links would add COPSE_* environment variables for each Service named copse-*.
enableServiceLinks: false
securityContext:
  {{- toYaml $values.podSecurityContext | nindent 2 }}
{{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $values $field }}
{{- dict $field . | toYaml | nindent 0 }}
{{- end }}
{{- end }}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels:
        {{- include "copse.selector" . | nindent 8 }}
{{- end }}

{{- define "copse.containerSecurityContext" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}
