{{- if include "bundlesRedis" . }}
{{- $redis := dict "root" . "component" "redis" "user" 999 "port" 6379 "target" 6379 "portName" "redis" }}
{{- $cli := `redis-cli -h "$REDIS_SELF" -p "$REDIS_PORT"` }}
{{- include "service" $redis }}
---
# A volume or a StatefulSet would tie it to a node that has died. What it holds is rebuilt from the cluster.
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "metadata" $redis | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "selector" $redis | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "labels" $redis | nindent 8 }}
        orchestrator.dev/uses-redis: "true"
    spec:
      {{- include "podSettings" $redis | trim | nindent 6 }}
      containers:
        - name: redis
          image: {{ .Values.redis.image | quote }}
          {{- /* A kubelet reads $$ as $. */}}
          command: [sh, -c, {{ .Files.Get "files/redis.sh" | replace "$$" "$$$$" | quote }}]
          env:
            - {name: TMPDIR, value: /dev/shm}
            - {name: REDIS_BIND, value: "* -::*"}
            - {name: REDIS_PORT, value: "6379"}
            - {name: REDIS_SELF, value: 127.0.0.1}
            - {name: REDIS_SERVICE, value: {{ include "name" . }}-redis}
            - {name: REDISCLI_AUTH, valueFrom: {secretKeyRef: {name: {{ include "redisSecret" . | quote }}, key: password}}}
          ports:
            - containerPort: 6379
          # Once it has finished taking over.
          readinessProbe:
            exec: {command: [sh, -c, '{{ $cli }} info replication | grep -cE "^(role:master|master_replid2:0{40})" | grep -q 2']}
            periodSeconds: 1
            timeoutSeconds: 5
          livenessProbe: {tcpSocket: {port: 6379}, periodSeconds: 20, timeoutSeconds: 10}
          # Until its successor has the data.
          lifecycle:
            preStop: {exec: {command: [sh, -c, 'for _ in $(seq 20); do {{ $cli }} ping || break; sleep 1; done']}}
          resources: {{ toJson .Values.redis.resources }}
          {{- include "containerSecurity" . | nindent 10 }}
{{- if .Values.redis.networkPolicy.enabled }}
---
# Write access to Redis is the power to delete nodes.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "metadata" $redis | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "selector" $redis | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 6379
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/instance: {{ .Release.Name | quote }}
              orchestrator.dev/uses-redis: "true"
        {{- range .Values.redis.networkPolicy.allowFrom }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
{{- end }}
