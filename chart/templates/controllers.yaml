{{- $rules := .Files.Get "files/rbac.yaml" | fromYaml }}
{{- range $name, $controller := .Values.controllers }}
{{- if $controller.enabled }}
{{- $extra := $controller.extraRules | empty | ternary dict (dict "cluster" $controller.extraRules) }}
{{- include "account" (dict "root" $ "component" $name "rules" (list (get $rules.controllers $name) $extra)) }}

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
