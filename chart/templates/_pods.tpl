{{/* OpenShift gives each namespace a range of ids, and refuses a pod that asks for another. */}}
{{- define "fixesUser" -}}
{{- $choice := .Values.podUser | default "auto" -}}
{{- if not (has $choice (list "auto" "fixed" "assigned")) }}{{ fail "podUser must be auto, fixed or assigned" }}{{ end -}}
{{- if or (eq $choice "fixed") (and (eq $choice "auto") (not (.Capabilities.APIVersions.Has "security.openshift.io/v1"))) }}true{{ end -}}
{{- end -}}

{{/* What every pod has. With `root`, `component`, `user` and perhaps `account`. */}}
{{- define "podSettings" -}}
{{- $values := .root.Values -}}
{{- with .account }}
serviceAccountName: {{ include "name" $.root }}-{{ . }}
{{- else }}
automountServiceAccountToken: false
{{- end }}
# A Service named orchestrator-flower would otherwise set ORCHESTRATOR_FLOWER_PORT to tcp://...
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  {{- if include "fixesUser" .root }}
  runAsUser: {{ .user }}
  runAsGroup: {{ .user }}
  fsGroup: {{ .user }}
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
# A pod would otherwise stay on a dead node for five minutes. The first toleration that matches counts.
tolerations:
  {{- range list "not-ready" "unreachable" }}
  - {key: node.kubernetes.io/{{ . }}, operator: Exists, effect: NoExecute, tolerationSeconds: 0}
  {{- end }}
  {{- range $values.tolerations }}
  - {{ toJson . }}
  {{- end }}
{{- range $field, $value := dict "imagePullSecrets" $values.image.pullSecrets | merge (pick $values "priorityClassName" "nodeSelector" "affinity" | deepCopy) }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{/*
A pod of our image. With `root`, `component`, `args` and `resources`, and perhaps `account`, `offline` (no Redis),
`settings` (name to value), `secrets` (variable to [Secret, key]), `mounts` (folder to volume) and `probe`.
*/}}
{{- define "pod" -}}
{{- $values := .root.Values -}}
{{- $name := include "name" .root -}}
{{- $settings := dict "NAMESPACE" .root.Release.Namespace "BIND" "0.0.0.0" "STARTUP_SECONDS" "300" "CONTROLLERS" (include "enabled" .root) -}}
{{- $_ := set $settings "INSTALLATION" ($values.installation | default (printf "%s.%s" .root.Release.Namespace .root.Release.Name | trunc 100)) -}}
{{- $secrets := deepCopy (.secrets | default dict) -}}
{{- $mounts := deepCopy (.mounts | default dict) -}}
{{- if not .offline -}}
  {{- if $values.redis.urlSecret -}}
    {{- $_ := set $secrets "ORCHESTRATOR_REDIS_URL" (list $values.redis.urlSecret "url") -}}
  {{- else -}}
    {{- $_ := set $settings "REDIS_URL" ($values.redis.url | default (printf "redis://%s-redis:6379/0" $name)) -}}
  {{- end -}}
  {{- with include "redisSecret" .root }}{{ $_ := set $secrets "ORCHESTRATOR_REDIS_PASSWORD" (list . "password") }}{{ end -}}
  {{- with $values.redis.tlsSecret }}{{ $_ := set $mounts "redis" (dict "secret" (dict "secretName" .)) }}{{ end -}}
{{- end -}}
{{- $settings = mergeOverwrite $settings (deepCopy $values.settings) (.settings | default dict) -}}
metadata:
  labels:
    {{- include "labels" . | nindent 4 }}
    {{- if not .offline }}
    orchestrator.dev/uses-redis: "true"
    {{- end }}
  {{- with merge dict (.podAnnotations | default dict) $values.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- include "podSettings" (merge (dict "user" 65532) .) | trim | nindent 2 }}
  {{- if .probe }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "selector" . | nindent 10 }}
  {{- else }}
  restartPolicy: Never
  {{- end }}
  containers:
    - name: main
      image: {{ include "image" .root | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      command: [orchestrator]
      args: {{ toJson .args }}
      env:
        # Writable with no emptyDir, which would make a drain of this pod's node ask for --delete-emptydir-data.
        - {name: TMPDIR, value: /dev/shm}
        {{- range $setting, $value := $settings }}
        {{- if ne (toString $value) "" }}
        - {name: {{ printf "ORCHESTRATOR_%s" $setting | quote }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}}
        {{- end }}
        {{- end }}
        {{- range $variable, $source := $secrets }}
        - {name: {{ $variable }}, valueFrom: {secretKeyRef: {name: {{ first $source | quote }}, key: {{ last $source }}}}}
        {{- end }}
      {{- with .probe }}
      ports:
        - containerPort: {{ .port }}
      startupProbe: {httpGet: {{ toJson . }}, periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 165}
      readinessProbe: {httpGet: {{ toJson . }}, periodSeconds: 10, timeoutSeconds: 5}
      livenessProbe: {httpGet: {{ toJson . }}, periodSeconds: 20, timeoutSeconds: 10}
      {{- if $.served }}
      # Until its Service has stopped sending it requests.
      lifecycle: {preStop: {sleep: {seconds: 3}}}
      {{- end }}
      {{- end }}
      resources: {{ toJson .resources }}
      {{- include "containerSecurity" . | nindent 6 }}
  {{- with $mounts }}
      volumeMounts:
        {{- range $folder, $_ := . }}
        - {name: {{ $folder }}, mountPath: /etc/orchestrator/{{ $folder }}, readOnly: true}
        {{- end }}
  volumes:
    {{- range $folder, $volume := . }}
    - {{ merge (dict "name" $folder) $volume | toJson }}
    {{- end }}
  {{- end }}
{{- end -}}

{{/* With what `pod` takes, `replicas`, and perhaps `autoscaled`. */}}
{{- define "deployment" }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "metadata" . | nindent 2 }}
spec:
  {{- if not .autoscaled }}
  replicas: {{ .replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "selector" . | nindent 6 }}
  template: {{- include "pod" . | nindent 4 }}
{{- if and .root.Values.podDisruptionBudgets (gt (int .replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "metadata" . | nindent 2 }}
spec:
  # Never minAvailable, and no claim on a pod that is down: we must be able to drain the nodes that we run on.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "selector" . | nindent 6 }}
{{- end }}
{{- end -}}
