{{- if eq .Release.Namespace "kube-system" }}
{{- fail "install the chart in a namespace of its own: in kube-system, workers could act as any of the cluster's controllers" }}
{{- end }}
{{- /* For people and services, through the HTTP API or kubectl. Nothing is bound to them. */}}
{{- $rights := (.Files.Get "files/rbac.yaml" | fromYaml).rights }}
{{- range $right, $rules := $rights }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "name" $ }}-{{ $right }}
  labels: {{- include "labels" (dict "root" $ "component" "rights") | nindent 4 }}
rules:
  {{- toYaml $rules.cluster | nindent 2 }}
  {{- if eq $right "read" }}
  # For `orchestrator dashboard`. The server checks each request's right itself.
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: [{{ include "serverProxy" $ | quote }}]
    verbs: [get, create, update, patch, delete]
  {{- end }}
{{- end }}
