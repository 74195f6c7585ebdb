{{- if .Values.controllers.spread.enabled }}
{{- $extra := .Values.controllers.spread.extraRules }}
{{- $rules := list (.Files.Get "files/rbac.yaml" | fromYaml).webhooks.spread ($extra | empty | ternary dict (dict "cluster" $extra)) }}
{{- $webhook := dict "root" . "component" "webhook" "account" "webhook" "rules" $rules "args" (list "webhook") "served" true }}
{{- $settings := dict "CONTROLLERS" "spread" "WEBHOOK_SERVICE" (printf "%s-webhook" (include "name" .)) "WEBHOOK_FAILURE_POLICY" .Values.webhook.failurePolicy }}
{{- with .Values.webhook.tlsSecret }}
{{- $_ := set $settings "WEBHOOK_CERT_DIR" "/etc/orchestrator/tls" }}
{{- $_ := set $webhook "mounts" (dict "tls" (dict "secret" (dict "secretName" .))) }}
{{- end }}
{{- $probe := dict "path" "/healthz" "port" 9443 "scheme" "HTTPS" }}
{{- $webhook = merge $webhook (dict "settings" $settings "probe" $probe "port" 443 "target" 9443 "portName" "https") .Values.webhook }}
{{- include "account" $webhook }}
{{- include "deployment" $webhook }}
{{- include "service" $webhook }}
{{- end }}
