{{- $rules := .Files.Get "files/rbac.yaml" | fromYaml }}
{{- range $name, $controller := .Values.controllers }}
{{- if $controller.enabled }}
{{- $extra := $controller.extraRules | empty | ternary dict (dict "cluster" $controller.extraRules) }}
{{- $role := eq $name "disruption" | ternary $.Values.providers.aws.roleArn "" }}
{{- $assumes := $role | empty | ternary dict (dict "eks.amazonaws.com/role-arn" $role) }}
{{- include "account" (dict "root" $ "component" $name "annotations" $assumes "rules" (list (get $rules.controllers $name) $extra)) }}

{{- $shared := dict "root" $ "account" $name "probe" (dict "path" "/healthz" "port" 8081) }}
{{- $settings := dict "CONTROLLERS" $name "PROBE_PORT" "8081" }}
{{- if and (eq $name "framework") $.Values.frameworkConfig }}
{{- $_ := set $settings "FRAMEWORK_CONFIG" "/etc/orchestrator/framework/frameworkcontroller.yaml" }}
{{- $_ := set $shared "mounts" (dict "framework" (dict "configMap" (dict "name" (printf "%s-framework" (include "name" $))))) }}
{{- $_ := set $shared "podAnnotations" (dict "orchestrator.dev/config" (toJson $.Values.frameworkConfig | sha256sum)) }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "metadata" (dict "root" $ "component" $name) | nindent 2 }}
data:
  frameworkcontroller.yaml: {{ toYaml $.Values.frameworkConfig | quote }}
{{- end }}

{{- $watcher := dict "component" (printf "%s-watcher" $name) "args" (list "watcher") "settings" $settings }}
{{- include "deployment" (merge $watcher $shared $.Values.watchers) }}

{{- $pool := mergeOverwrite (deepCopy $.Values.workers) ($controller.workers | default dict) }}
{{- $worker := dict "component" (printf "%s-worker" $name) "args" (list "worker") "autoscaled" $pool.autoscaling.enabled }}
{{- $_ := set $worker "settings" (merge (dict "CONCURRENCY" $pool.concurrency) $settings) }}
{{- if eq $name "disruption" }}
{{- $providers := $.Values.providers }}
{{- $_ := set $worker "mounts" dict }}
{{- $_ := set $worker.settings "DASHBOARD_SERVICE" (include "serverProxy" $) }}
{{- $_ := set $worker.settings "SLEEP_IMAGE" (include "image" $) }}
{{- $pullSecrets := list }}
{{- range $.Values.image.pullSecrets }}{{ $pullSecrets = append $pullSecrets .name }}{{ end }}
{{- $_ := set $worker.settings "PULL_SECRETS" (join "," $pullSecrets) }}
{{- $_ := set $worker.settings "PROVIDER_WEBHOOK_URL" $providers.webhook.url }}
{{- with $providers.webhook.tokenSecret }}
{{- $_ := set $worker "secrets" (dict "ORCHESTRATOR_PROVIDER_WEBHOOK_TOKEN" (list . "token")) }}
{{- end }}
{{- with $providers.webhook.caSecret }}
{{- $_ := set $worker.mounts "provider-webhook" (dict "secret" (dict "secretName" .)) }}
{{- $_ := set $worker.settings "PROVIDER_WEBHOOK_CA" "/etc/orchestrator/provider-webhook/ca.crt" }}
{{- end }}
{{- with $providers.clusterApi.kubeconfigSecret }}
{{- $_ := set $worker.mounts "cluster-api" (dict "secret" (dict "secretName" .)) }}
{{- $_ := set $worker.settings "CLUSTER_API_KUBECONFIG" "/etc/orchestrator/cluster-api/kubeconfig" }}
{{- end }}
{{- end }}
{{- include "deployment" (merge $worker $shared $pool) }}
{{- if $pool.autoscaling.enabled }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "metadata" $worker | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ include "name" $ }}-{{ $worker.component }}}
  # Never zero: lost messages are republished by the workers themselves.
  minReplicaCount: {{ max 1 $pool.replicas }}
  maxReplicaCount: {{ max $pool.replicas $pool.autoscaling.maxReplicas }}
  triggers:
    - type: metrics-api
      metadata:
        {{- if $.Values.server.tlsSecret }}
        url: https://{{ include "name" $ }}-server.{{ $.Release.Namespace }}.svc:8080/metrics
        unsafeSsl: "true"
        {{- else }}
        url: http://{{ include "name" $ }}-server.{{ $.Release.Namespace }}.svc:8080/metrics
        {{- end }}
        format: prometheus
        valueLocation: 'orchestrator_overdue_keys{controller="{{ $name }}"}'
        targetValue: {{ $pool.autoscaling.overdueKeysPerWorker | quote }}
{{- end }}
{{- end }}
{{- end }}
