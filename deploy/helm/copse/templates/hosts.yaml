{{- $hosts := .Values.hosts }}
{{- if $hosts.enabled }}
{{- $selector := include "copse.selector" (list . "host") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "copse.metadata" (list . "host") | nindent 2 }}
spec:
  replicas: {{ $hosts.replicas }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (fromYaml $selector) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # On SIGTERM a host takes no more steps, and finishes those that it has.
      terminationGracePeriodSeconds: {{ int $hosts.terminationGracePeriodSeconds }}
      # The pod's pause process is then PID 1, and reaps the processes that steps orphan.
      shareProcessNamespace: true
      {{- include "copse.podSettings" (list . "host") | nindent 6 }}
      containers:
        - name: host
          image: "{{ $hosts.image.repository | default .Values.image.repository }}:{{ $hosts.image.tag | default .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [copse, host]
          args: {{ toJson $hosts.args }}
          env:
            {{- include "copse.environment" (list (include "copse.hostSettings" .) $hosts.extraEnv) | nindent 12 }}
          resources:
            {{- toYaml $hosts.resources | nindent 12 }}
          securityContext:
            {{- include "copse.containerSecurityContext" . | nindent 12 }}
          volumeMounts:
            - {name: token, mountPath: /etc/copse/token, readOnly: true}
            - {name: work, mountPath: /work}
            - {name: home, mountPath: /home/copse}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.tls.existingSecret }}
            - {name: tls, mountPath: /etc/copse/tls, readOnly: true}
            {{- end }}
      volumes:
        # The kubelet renews the token, and the host rereads it for every call.
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: {{ quote .Values.identity.kubernetes.audience }}, expirationSeconds: 3600}
        - {{ merge (dict "name" "work") ($hosts.workVolume | default (dict "emptyDir" dict)) | toJson }}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.tls.existingSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            items:
              - {key: ca.crt, path: ca.crt}
        {{- end }}
{{- end }}
