image:
  # Required: the repository to which you pushed the image that deploy/Dockerfile builds.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of image pull Secrets.
  pullSecrets: []

key:
  # Required: a Secret with the signing keys, one per line. Changes apply without a restart.
  existingSecret: ""
  secretKey: keys

database:
  # Required: a Secret with a postgres:// URL, which may list several hosts. After a change, restart the pods.
  existingSecret: ""
  secretKey: url
  # A Secret with ca.crt, the only CA trusted for PostgreSQL's certificate. It sets sslmode=verify-full.
  # An sslmode in the URL takes precedence: require skips only the host name check, and prefer or disable
  # permits plaintext.
  caSecret: ""

tls:
  # Required: a Secret with tls.crt, tls.key and ca.crt. Every API port then serves only TLS.
  # The install notes list the names that the certificate needs.
  existingSecret: ""
  # Installs without that Secret, for a cluster whose service mesh or network encrypts pod traffic.
  allowPlaintext: false

# Outside identities. The chart writes them to every server's --issuers-file: see docs/single-sign-on.md.
identity:
  # Entries of that file's list of issuers. Changes apply without a restart.
  issuers: []
  # Files that those entries name, such as a ca_file, as a map from file name to content.
  files: {}
  # This cluster, as the issuer "k8s". It is listed if hosts.enabled is set or it has rules.
  kubernetes:
    # The `issuer` that `kubectl get --raw /.well-known/openid-configuration` prints. Managed clusters
    # often have another.
    issuer: https://kubernetes.default.svc.cluster.local
    jwksUrl: https://kubernetes.default.svc/openid/v1/jwks
    audience: copse
    # Rules for other service accounts than that of the chart's hosts.
    rules: []

# Host names that browsers and JSON clients use for the gateway, in addition to its Service's names
# and ingress.host.
allowedHosts: []

# Use "[::]" in an IPv6 cluster.
bindAddress: 0.0.0.0

# Maximum connection age in seconds. Clients then reconnect, which lets them discover new pods.
maxConnectionAge: 300

# Seconds for which a terminating pod keeps serving. Keep it above the time for which the cluster's DNS
# may still return a terminated pod, which is often 30 seconds.
drainDelay: 35

log:
  level: info
  format: json

metrics:
  # Serves /metrics on port 9464, and annotates the pods for Prometheus.
  enabled: false
  # A ServiceMonitor for the Prometheus Operator. It replaces the annotations, so no pod is scraped twice.
  serviceMonitor:
    enabled: false
    interval: 30s
    # The labels that your Prometheus's serviceMonitorSelector requires, such as {release: monitoring}.
    labels: {}

tracing:
  # An OTLP collector, such as http://phoenix:6006.
  endpoint: ""
  # Includes briefs, prompts and replies in spans.
  content: false

# The gateway's Service.
service:
  type: ClusterIP
  annotations: {}

# One HTTPS host name for gRPC, JSON, MCP and the console. The controller must speak HTTP/2 to the
# gateway and keep streams open. The chart sets the annotations for that of ingress-nginx 1.11 or later,
# and of Traefik.
ingress:
  enabled: false
  # Required if enabled. It is added to allowedHosts.
  host: ""
  # Default: the cluster's default class.
  className: ""
  # A TLS Secret for the host. Default: the controller's default certificate.
  tlsSecret: ""
  # They override the chart's.
  annotations: {}

# Each list but egress contains NetworkPolicy peers. An empty list allows no traffic.
networkPolicy:
  enabled: true
  # Peers that may call the gateway. Default: the pods of this namespace.
  clients:
    - podSelector: {}
  # Further peers that may call the gateway if ingress.enabled is set.
  ingressControllers:
    - namespaceSelector: {}
      podSelector:
        matchExpressions:
          - {key: app.kubernetes.io/name, operator: In, values: [ingress-nginx, traefik]}
  # Peers that may call the tree and workflow services directly.
  directClients: []
  # Peers that may scrape the metrics.
  metricsClients:
    - podSelector: {}
  # Further peers that may scrape them if metrics.serviceMonitor.enabled is set.
  serviceMonitorScrapers:
    - namespaceSelector: {}
      podSelector:
        matchExpressions:
          - {key: app.kubernetes.io/name, operator: In, values: [prometheus, prometheus-agent]}
  # Egress rules for PostgreSQL and any collector, classifier or issuer, which for identity.kubernetes is
  # the API server. If any are set, the servers can reach only these destinations, DNS and each other.
  # If none are set, all egress is allowed.
  egress: []

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

# The three servers. A burst of large requests can briefly use about 768 MiB in addition to a pod's
# state, so keep each memory limit well above that. extraEnv sets any other COPSE_* or OTEL_* variable.
# Enabling autoscaling in an upgrade scales to one replica until the autoscaler first runs.
gateway:
  # Ignored if autoscaling is enabled.
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 2Gi}
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 8, cpuPercent: 75}
  disruptionBudget: {enabled: true, maxUnavailable: 1}
  extraEnv: []

tree:
  # Ignored if autoscaling is enabled.
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 2Gi}
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 4, cpuPercent: 75}
  disruptionBudget: {enabled: true, maxUnavailable: 1}
  extraEnv: []

workflow:
  # Ignored if autoscaling is enabled.
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 2Gi}
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 4, cpuPercent: 75}
  disruptionBudget: {enabled: true, maxUnavailable: 1}
  extraEnv: []

# A Deployment of `copse host`. Its pods authenticate with their service account's token, as
# identity.kubernetes describes, and mount no key. A step's processes can read that token.
hosts:
  enabled: false
  replicas: 1
  # An image with `copse` and the programs that steps run. Default: the servers' image.
  image: {repository: "", tag: ""}
  # Required if enabled: flags of `copse host`, such as [--agent, claude, --concurrency, "2"].
  args: []
  # The Copse namespace that the hosts serve.
  namespace: default
  # Seconds in which a terminating host finishes its steps. The default exceeds the default step timeout.
  terminationGracePeriodSeconds: 2760
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 4Gi}
  # Variables for the host and its steps, such as an API key from a Secret.
  extraEnv: []
  # The source of the volume with the run directories, such as {persistentVolumeClaim: {claimName: work}}.
  # Default: an emptyDir, with which a run that has files cannot continue after its pod is replaced.
  workVolume: {}
  # Egress rules, such as for a model's API. If any are set, the hosts can reach only these destinations,
  # DNS and the gateway. If none are set, all egress is allowed.
  egress: []
