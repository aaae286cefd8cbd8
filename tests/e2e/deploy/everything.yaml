# Sets every optional chart value. Apply it after required.yaml.
image: {tag: "1.0", pullPolicy: Always, pullSecrets: [registry]}
key: {existingSecret: everything, secretKey: signing}
database: {existingSecret: everything, secretKey: postgres, caSecret: everything}
tls: {existingSecret: everything, allowPlaintext: false}
identity:
  issuers:
    - name: sso
      issuer: https://login.example.test
      audience: copse-console
      jwks_file: sso-keys.json
      rules:
        - {claims: {groups: release}, kind: approver, namespaces: [default]}
  files:
    sso-keys.json: '{"keys": [{"kty": "OKP", "crv": "Ed25519", "kid": "1", "x": "11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo"}]}'
  kubernetes:
    issuer: https://example.test
    audience: copse-test
    rules:
      - {claims: {sub: "system:serviceaccount:ci:*"}, kind: viewer, all_namespaces: true}
allowedHosts: [copse.example.test]
bindAddress: "[::]"
maxConnectionAge: 1000000
drainDelay: 1
log: {level: "info,copse_tree=debug", format: text}
metrics:
  enabled: true
  serviceMonitor: {enabled: true, interval: 15s, labels: {release: monitoring}}
tracing: {endpoint: "http://collector.example.test", content: true}
service:
  type: LoadBalancer
  annotations: {example.test/internal: "true"}
ingress:
  enabled: true
  host: bots.example.test
  className: nginx
  tlsSecret: everything
  annotations: {nginx.ingress.kubernetes.io/proxy-read-timeout: "7200"}
networkPolicy:
  clients: []
  ingressControllers:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}
  directClients:
    - podSelector: {matchLabels: {app: host}}
  metricsClients:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  serviceMonitorScrapers:
    - podSelector: {matchLabels: {app: prometheus}}
  egress:
    - ports: [{port: 5432}]
podAnnotations: {example.test/team: bots}
podLabels: {team: bots}
priorityClassName: important
nodeSelector: {kubernetes.io/os: linux}
tolerations:
  - {key: dedicated, operator: Exists}
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 1
        preference:
          matchExpressions: [{key: fast, operator: Exists}]
gateway: &part
  autoscaling: {enabled: true}
  disruptionBudget: {maxUnavailable: 50%}
  extraEnv:
    - {name: COPSE_TRACE_CALLS, value: "true"}
    - {name: COPSE_LOG, value: info}
tree: *part
workflow: *part
hosts:
  enabled: true
  replicas: 2
  image: {repository: example.test/agents, tag: "2.0"}
  args: [--exec, 'echo "$REPLY"']
  namespace: default
  terminationGracePeriodSeconds: 7200
  resources: {limits: {memory: 8Gi}}
  extraEnv:
    - {name: REPLY, value: ok}
  workVolume: {persistentVolumeClaim: {claimName: work}}
  egress:
    - ports: [{port: 443}]
