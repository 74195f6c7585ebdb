{{/* Short enough that the longest suffix fits in 63 characters. */}}
{{- define "name" -}}
{{- (contains "orchestrator" .Release.Name) | ternary .Release.Name (printf "%s-orchestrator" .Release.Name) | trunc 40 | trimSuffix "-" -}}
{{- end -}}

{{/* For objects that share a name space with other releases. */}}
{{- define "globalName" -}}
{{- printf "%s:%s" .Release.Namespace (include "name" .) -}}
{{- end -}}

{{- define "enabled" -}}
{{- $names := list -}}
{{- range $name, $controller := .Values.controllers -}}
{{- if $controller.enabled }}{{ $names = append $names $name }}{{ end -}}
{{- end -}}
{{- required "enable at least one of controllers" (join "," $names) -}}
{{- end -}}

{{- define "image" -}}
{{- $repository := required "set image.repository to an image built from compose/Dockerfile" .Values.image.repository -}}
{{- printf "%s:%s" $repository (toString (.Values.image.tag | default .Chart.AppVersion)) -}}
{{- end -}}

{{/* The server's Service, as the API server's proxy names it. */}}
{{- define "serverProxy" -}}
{{- .Values.server.tlsSecret | empty | ternary "http" "https" }}:{{ include "name" . }}-server:8080
{{- end -}}

{{- define "bundlesRedis" -}}
{{- if not (or .Values.redis.url .Values.redis.urlSecret) }}true{{ end -}}
{{- end -}}

{{- define "redisSecret" -}}
{{- .Values.redis.existingSecret | default (include "bundlesRedis" . | empty | ternary "" (printf "%s-redis" (include "name" .))) -}}
{{- end -}}

{{/* The rest take a dict with `root` and `component`. */}}
{{- define "selector" -}}
app.kubernetes.io/name: orchestrator
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- end -}}

{{- define "labels" -}}
{{ include "selector" . }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end -}}

{{- define "metadata" -}}
name: {{ include "name" .root }}-{{ .component }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "labels" . | nindent 2 }}
  {{- with .labels }}{{ toYaml . | nindent 2 }}{{ end }}
{{- with .annotations }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{/* With `port`, `target` and `portName`. */}}
{{- define "service" }}
---
apiVersion: v1
kind: Service
metadata: {{- include "metadata" . | nindent 2 }}
spec:
  selector: {{- include "selector" . | nindent 4 }}
  ports:
    - {name: {{ .portName }}, port: {{ .port }}, targetPort: {{ .target }}}
{{- end -}}

{{/* A ServiceAccount and its roles. With `rules`: lists by namespace, where "cluster" stands for all of them. */}}
{{- define "account" }}
{{- $name := printf "%s:%s" (include "globalName" .root) .component }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "metadata" . | nindent 2 }}
{{- $scopes := dict }}
{{- range $part := .rules }}
{{- range $scope, $rules := $part }}
{{- $scope = eq $scope "$namespace" | ternary $.root.Release.Namespace (eq $scope "cluster" | ternary "" $scope) }}
{{- $_ := set $scopes $scope (concat (get $scopes $scope | default list) $rules) }}
{{- end }}
{{- end }}
{{- range $namespace, $rules := $scopes }}
{{- $kind := $namespace | empty | ternary "ClusterRole" "Role" }}
{{- range $isBinding := list false true }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ if $isBinding }}Binding{{ end }}
metadata:
  name: {{ $name | quote }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "labels" $ | nindent 4 }}
  {{- with $.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- if $isBinding }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "name" $.root }}-{{ $.component }}, namespace: {{ $.root.Release.Namespace | quote }}}
{{- else }}
rules: {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
{{- end -}}
