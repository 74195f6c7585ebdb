{{- /* CRDs come from a Job, because Helm cannot install one only for an enabled controller and only where it is missing. */}}
{{- $rules := .Files.Get "files/rbac.yaml" | fromYaml }}
{{- $all := keys .Values.controllers | sortAlpha | join "," }}
{{- $hooks := dict
  "install" (list "pre-install,pre-upgrade,pre-rollback" $rules.install (.Values.takeOver | ternary (list "install" "--take-over") (list "install")))
  "check-idle" (list "pre-delete" $rules.uninstall (list "uninstall" "--dry-run"))
  "uninstall" (list "post-delete" $rules.uninstall (list "uninstall" "--force" "--controllers" $all)) }}
{{- if not .Values.controllers.spread.enabled }}
{{- /* A webhook that stayed registered would be called for every pod. */}}
{{- $_ := set $hooks "unhook" (list "post-upgrade,post-rollback" $rules.uninstall (list "uninstall" "--controllers" "spread")) }}
{{- end }}
{{- $redis := printf "%s-redis" (include "name" .) }}
{{- $flower := printf "%s-flower" (include "name" .) }}
{{- $prepare := list "prepare-chart" }}
{{- if include "bundlesRedis" . }}
{{- $prepare = concat $prepare (list "--redis" $redis) (.Values.redis.existingSecret | empty | ternary (list "--redis-secret" $redis) list) }}
{{- end }}
{{- if and .Values.flower.enabled (not .Values.flower.existingSecret) }}
{{- $prepare = concat $prepare (list "--flower-secret" $flower) }}
{{- end }}
{{- $needs := list
  (dict "apiGroups" (list "") "resources" (list "secrets") "verbs" (list "create"))
  (dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" (list $redis $flower) "verbs" (list "get" "patch"))
  (dict "apiGroups" (list "") "resources" (list "pods") "resourceNames" (list (printf "%s-0" $redis)) "verbs" (list "get"))
  (dict "apiGroups" (list "apps") "resources" (list "statefulsets") "resourceNames" (list $redis) "verbs" (list "get" "delete"))
  (dict "apiGroups" (list "apps") "resources" (list "replicasets") "verbs" (list "create")) }}
{{- if gt (len $prepare) 1 }}
{{- $_ := set $hooks "prepare" (list "pre-install,pre-upgrade,pre-rollback" (dict "$namespace" $needs) $prepare) }}
{{- end }}
{{- range $name, $hook := $hooks }}
{{- $when := dict "helm.sh/hook" (index $hook 0) "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $job := dict "root" $ "component" $name "account" $name "args" (index $hook 2) "offline" true "resources" $.Values.server.resources }}
{{- include "account" (dict "root" $ "component" $name "rules" (list (index $hook 1)) "annotations" (merge (dict "helm.sh/hook-weight" "-1") $when)) }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "metadata" (merge (dict "annotations" $when) $job) | nindent 2 }}
spec:
  backoffLimit: {{ eq $name "check-idle" | ternary 0 3 }}
  activeDeadlineSeconds: 280
  ttlSecondsAfterFinished: 3600
  template: {{- include "pod" $job | nindent 4 }}
{{- end }}
