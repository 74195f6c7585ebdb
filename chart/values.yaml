image:
  # No image is published. Build compose/Dockerfile, push it, and name it here.
  repository: ""
  # Empty, it is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Tells this installation from a rival. Empty, it is made from the namespace and the release.
installation: ""
# Shuts out the installation that owns the cluster now.
takeOver: false

# Each gets its own workers, watchers and ServiceAccount. Under `workers` it may override any of the defaults below,
# and `extraRules` adds RBAC rules, such as for a spread's custom workloads.
controllers:
  disruption: {enabled: true}
  framework: {enabled: false}
  jobflow: {enabled: false}
  workflow: {enabled: false}
  spread: {enabled: false}

workers:
  replicas: 2
  concurrency: 8
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    # The plan of a rollout holds a listing of the whole cluster.
    limits: {memory: 2Gi}
  # Needs KEDA 2.14 or newer. It scales on overdue keys, and `replicas` is then the least.
  autoscaling:
    enabled: false
    maxReplicas: 10
    overdueKeysPerWorker: 20

# How the disruption controller's workers reach your machines; see docs/how-to/providers.md.
providers:
  clusterApi:
    # A Secret whose key `kubeconfig` reaches the management cluster. Empty, this cluster manages itself.
    kubeconfigSecret: ""
  aws:
    # An IAM role for the ServiceAccount to assume.
    roleArn: ""
  webhook:
    url: ""
    # A Secret with the key `token`.
    tokenSecret: ""
    # A Secret whose key `ca.crt` signed the webhook's certificate.
    caSecret: ""

watchers:
  # One is active, and the others stand by.
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}

server:
  replicas: 2
  # A Secret of type kubernetes.io/tls. Without it, tokens cross the cluster's network in the clear.
  tlsSecret: ""
  # A Secret whose key `token` has every right. Without it, only Kubernetes tokens are accepted.
  apiTokenSecret: ""
  tokenAudience: ""
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}

# Runs only with the spread controller.
webhook:
  replicas: 2
  failurePolicy: Ignore
  # A Secret with tls.crt, tls.key and ca.crt. Without it, the webhook keeps its own authority.
  tlsSecret: ""
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}

flower:
  enabled: true
  # A Secret whose key `login` is user:password. Without it, one is made.
  existingSecret: ""
  # Where people reach it, for the dashboard's link. The default suits `kubectl port-forward`.
  url: http://127.0.0.1:5555
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}

redis:
  # Your own Redis, without its password. Empty, one is bundled, which needs no volume.
  url: ""
  # A Secret with the key `password`. Without it, the bundled Redis gets a random one.
  existingSecret: ""
  # For your own Redis: a Secret whose key `url` replaces the URL above, for one that holds a Sentinel's password.
  urlSecret: ""
  # For your own Redis: a Secret that is mounted at /etc/orchestrator/redis, for the URL's ssl_ca_certs and the like.
  tlsSecret: ""
  image: redis:8.8
  networkPolicy:
    enabled: true
    # More NetworkPolicy peers that may reach it. Each can then delete nodes.
    allowFrom: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 2Gi}

podDisruptionBudgets: true

monitoring:
  # These two need the Prometheus operator.
  serviceMonitor: false
  prometheusRule: false
  # A ConfigMap for Grafana's sidecar.
  grafanaDashboard: false
  labels: {}

# The LOG_*, MAX_* and SPREAD_* settings, as in {LOG_LEVEL: debug}.
settings: {}
# The content of frameworkcontroller.yaml.
frameworkConfig: {}

# `fixed` runs our pods as user 65532 and Redis as 999. `assigned` leaves the user and group to the cluster.
# `auto` means `assigned` on OpenShift, and `fixed` elsewhere.
podUser: auto
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
