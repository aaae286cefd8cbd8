{{- $errors := list }}
{{- if not .Values.image.repository }}
{{- $errors = append $errors "Set image.repository to where you pushed the image that deploy/Dockerfile builds." }}
{{- end }}
{{- if not .Values.key.existingSecret }}
{{- $errors = append $errors (printf "Set key.existingSecret to a Secret whose %q holds the signing keys." .Values.key.secretKey) }}
{{- end }}
{{- if not .Values.database.existingSecret }}
{{- $errors = append $errors (printf "Set database.existingSecret to a Secret whose %q is a postgres:// URL." .Values.database.secretKey) }}
{{- end }}
{{- if not (or .Values.tls.existingSecret .Values.tls.allowPlaintext) }}
{{- $errors = append $errors "Set tls.existingSecret to a Secret with tls.crt, tls.key and ca.crt. If a service mesh or the network encrypts pod traffic, set tls.allowPlaintext=true instead." }}
{{- end }}
{{- if and .Values.metrics.serviceMonitor.enabled (not .Values.metrics.enabled) }}
{{- $errors = append $errors "Set metrics.enabled=true, which metrics.serviceMonitor.enabled needs." }}
{{- end }}
{{- if and .Values.ingress.enabled (not .Values.ingress.host) }}
{{- $errors = append $errors "Set ingress.host to the name that clients dial." }}
{{- end }}
{{- if and .Values.hosts.enabled (not .Values.hosts.args) }}
{{- $errors = append $errors "Set hosts.args to the flags of copse host, with --agent, --exec or --allow-commands." }}
{{- end }}
{{- range $component, $_ := include "copse.ports" . | fromYaml }}
{{- with get $.Values $component }}
{{- if and .autoscaling.enabled (gt (int .autoscaling.minReplicas) (int .autoscaling.maxReplicas)) }}
{{- $errors = append $errors (printf "Set %s.autoscaling.maxReplicas to at least its minReplicas." $component) }}
{{- end }}
{{- if and .autoscaling.enabled (not (dig "requests" "cpu" "" .resources)) }}
{{- $errors = append $errors (printf "Set %s.resources.requests.cpu, which autoscaling measures against." $component) }}
{{- end }}
{{- end }}
{{- end }}
{{- if $errors }}
{{- fail (printf "\n%s" (join "\n" $errors)) }}
{{- end }}
