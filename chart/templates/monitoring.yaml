{{- $named := dict "root" . "component" "monitoring" "labels" .Values.monitoring.labels }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "metadata" $named | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "selector" (dict "root" . "component" "server") | nindent 6 }}
  endpoints:
    {{- if .Values.server.tlsSecret }}
    - {port: https, scheme: https, tlsConfig: {insecureSkipVerify: true}}
    {{- else }}
    - {port: http}
    {{- end }}
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "metadata" $named | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.grafanaDashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "metadata" (merge (dict "labels" (dict "grafana_dashboard" "1")) $named) | nindent 2 }}
data:
  orchestrator.json: {{ .Files.Get "files/grafana-dashboard.json" | quote }}
{{- end }}
