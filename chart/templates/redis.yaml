{{- if include "bundlesRedis" . }}
{{- $redis := dict "root" . "component" "redis" "user" 999 "port" 6379 "target" 6379 "portName" "redis" }}
{{- $persistence := .Values.redis.persistence }}
{{- if not .Values.redis.existingSecret }}
{{- include "randomSecret" (merge (dict "key" "password" "prefix" "") $redis) }}
{{- end }}
{{- include "service" $redis }}
---
# It has no PodDisruptionBudget, which would keep us from replacing its node. Work pauses while it moves.
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "metadata" $redis | nindent 2 }}
spec:
  serviceName: {{ include "name" . }}-redis
  replicas: 1
  selector:
    matchLabels: {{- include "selector" $redis | nindent 6 }}
  template:
    metadata:
      labels: {{- include "labels" $redis | nindent 8 }}
    spec:
      {{- include "podSettings" $redis | trim | nindent 6 }}
      containers:
        - name: redis
          image: {{ .Values.redis.image | quote }}
          command:
            - sh
            - -c
            # As a digest on standard input, the password is in no process's arguments and needs no quoting.
            - |
              exec redis-server - <<EOF
              bind $REDIS_BIND
              port $REDIS_PORT
              user default on #$(printf %s "$REDISCLI_AUTH" | sha256sum | cut -c1-64) ~* &* +@all
              appendonly {{ $persistence.enabled | ternary "yes" "no" }}
              save ""
              maxmemory-policy noeviction
              EOF
          workingDir: /data
          env:
            - {name: REDIS_BIND, value: "* -::*"}
            - {name: REDIS_PORT, value: "6379"}
            - {name: REDISCLI_AUTH, valueFrom: {secretKeyRef: {name: {{ include "redisSecret" . | quote }}, key: password}}}
          ports:
            - containerPort: 6379
          readinessProbe:
            exec: {command: [sh, -c, 'redis-cli -p "$REDIS_PORT" ping | grep -q PONG']}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe: {tcpSocket: {port: 6379}, periodSeconds: 20, timeoutSeconds: 10}
          resources: {{ toJson .Values.redis.resources }}
          {{- include "containerSecurity" . | nindent 10 }}
  {{- if $persistence.enabled }}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $persistence.storageClass }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ $persistence.size | quote }}}
  {{- end }}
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
