{{- range $component, $port := include "copse.ports" . | fromYaml }}
{{- $componentValues := get $.Values $component }}
{{- $selector := include "copse.selector" (list $ $component) }}
{{- $databaseCa := and (ne $component "gateway") $.Values.database.caSecret }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "copse.metadata" (list $ $component) | nindent 2 }}
spec:
  {{- if not $componentValues.autoscaling.enabled }}
  replicas: {{ $componentValues.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (fromYaml $selector) $.Values.podLabels | toYaml | nindent 8 }}
      {{- $scrape := and $.Values.metrics.enabled (not $.Values.metrics.serviceMonitor.enabled) | ternary (dict "prometheus.io/scrape" "true" "prometheus.io/port" "9464") dict }}
      {{- with merge dict $.Values.podAnnotations $scrape }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # After drainDelay, in-flight calls get 10 seconds, then closing the store and flushing spans take a few more.
      terminationGracePeriodSeconds: {{ add $.Values.drainDelay 20 }}
      {{- include "copse.podSettings" (list $ $component) | nindent 6 }}
      containers:
        - name: {{ $component }}
          image: "{{ $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}"
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: {{ if eq $component "gateway" }}[copse, serve]{{ else }}[copse-{{ $component }}]{{ end }}
          env:
            {{- include "copse.environment" (list (include "copse.settings" (list $ $component $port)) $componentValues.extraEnv) | nindent 12 }}
          ports:
            - {name: grpc, containerPort: {{ $port }}}
            - {name: probe, containerPort: 7079}
            {{- if $.Values.metrics.enabled }}
            - {name: metrics, containerPort: 9464}
            {{- end }}
          # Allows five minutes for a schema migration at startup.
          startupProbe:
            grpc: {port: 7079, service: liveness}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          # Only the readiness probe checks the database, because restarting the pod would not fix a database outage.
          livenessProbe:
            grpc: {port: 7079, service: liveness}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            grpc: {port: 7079}
            periodSeconds: 3
            timeoutSeconds: 3
          resources:
            {{- toYaml $componentValues.resources | nindent 12 }}
          securityContext:
            {{- include "copse.containerSecurityContext" $ | nindent 12 }}
          # Mounts whole directories, because Kubernetes never updates a file that is mounted with subPath.
          volumeMounts:
            - {name: key, mountPath: /etc/copse/key, readOnly: true}
            {{- if $.Values.tls.existingSecret }}
            - {name: tls, mountPath: /etc/copse/tls, readOnly: true}
            {{- end }}
            {{- if $databaseCa }}
            - {name: database, mountPath: /etc/copse/database, readOnly: true}
            {{- end }}
            {{- if include "copse.hasIssuers" $ }}
            - {name: issuers, mountPath: /etc/copse/issuers, readOnly: true}
            {{- end }}
      volumes:
        {{- if include "copse.hasIssuers" $ }}
        - {{ include "copse.issuersVolume" $ | indent 10 | trim }}
        {{- end }}
        - name: key
          secret:
            secretName: {{ quote $.Values.key.existingSecret }}
            items:
              - {key: {{ quote $.Values.key.secretKey }}, path: keys}
        {{- with $.Values.tls.existingSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            items:
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.key}
              - {key: ca.crt, path: ca.crt}
        {{- end }}
        {{- with $databaseCa }}
        - name: database
          secret:
            secretName: {{ quote . }}
            items:
              - {key: ca.crt, path: ca.crt}
        {{- end }}
{{- end }}
