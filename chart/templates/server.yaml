{{- $known := (.Files.Get "files/rbac.yaml" | fromYaml).server }}
{{- $rules := list $known.always }}
{{- range include "enabled" . | splitList "," }}{{ $rules = append $rules (get $known . | default dict) }}{{ end }}
{{- $server := dict "root" . "component" "server" "account" "server" "rules" $rules "args" (list "serve") "served" true }}
{{- $settings := dict "TOKEN_AUDIENCE" .Values.server.tokenAudience "FLOWER_URL" (.Values.flower.enabled | ternary .Values.flower.url "") }}
{{- $scheme := "http" }}
{{- with .Values.server.tlsSecret }}
{{- $scheme = "https" }}
{{- $_ := set $settings "TLS_CERT_DIR" "/etc/orchestrator/tls" }}
{{- $_ := set $server "mounts" (dict "tls" (dict "secret" (dict "secretName" .))) }}
{{- end }}
{{- with .Values.server.apiTokenSecret }}{{ $_ := set $server "secrets" (dict "ORCHESTRATOR_API_TOKEN" (list . "token")) }}{{ end }}
{{- /* Not /readyz: the dashboard and the metrics are needed most while the workers are down. */}}
{{- $probe := dict "path" "/healthz" "port" 8080 "scheme" (upper $scheme) }}
{{- $server = merge $server (dict "settings" $settings "probe" $probe "port" 8080 "target" 8080 "portName" $scheme) .Values.server }}
{{- include "account" $server }}
{{- include "deployment" $server }}
{{- include "service" $server }}
