{{- if .Values.flower.enabled }}
{{- $flower := dict "root" . "component" "flower" "args" (list "flower") "replicas" 1 "resources" .Values.flower.resources }}
{{- $login := list (.Values.flower.existingSecret | default (printf "%s-flower" (include "name" .))) "login" }}
{{- $probe := dict "path" "/healthcheck" "port" 5555 }}
{{- $flower = merge $flower (dict "secrets" (dict "FLOWER_BASIC_AUTH" $login) "probe" $probe "port" 5555 "target" 5555 "portName" "http") }}
{{- include "deployment" $flower }}
{{- include "service" $flower }}
{{- end }}
