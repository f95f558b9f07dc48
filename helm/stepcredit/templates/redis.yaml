{{- if not .Values.redis.external.url -}}
{{- $redis := list . "redis" -}}
{{- $secret := include "stepcredit.secret" . -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "stepcredit.metadata" $redis | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "stepcredit.name" . }}-redis
  selector:
    matchLabels:
      {{- include "stepcredit.selector" $redis | nindent 6 }}
  template:
    metadata:
      {{- include "stepcredit.podMetadata" $redis | nindent 6 }}
    spec:
      {{- include "stepcredit.podSpec" (list . .Values.redis) | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: redis
          {{- include "stepcredit.container" (list . .Values.redis.image) | nindent 10 }}
          command: [redis-server]
          # A job counts as accepted once the API has answered, so every write goes to disk.
          args: [
            --bind, 0.0.0.0,
            --port, {{ quote .Values.redis.port }},
            --requirepass, $(REDISCLI_AUTH),
            --dir, /data,
            --appendonly, "yes",
            --appendfsync, always,
            --maxmemory-policy, noeviction,
          ]
          env:
            {{- include "stepcredit.secretEnv" (list "REDISCLI_AUTH" $secret "redis-password") | nindent 12 }}
          ports:
            - {name: redis, containerPort: {{ .Values.redis.port }}}
          readinessProbe:
            # Unlike the port, this fails until the data is loaded.
            exec: {command: [redis-cli, -e, -p, {{ quote .Values.redis.port }}, dbsize]}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: redis}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml .Values.redis.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.redis.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.redis.size }}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "stepcredit.metadata" $redis | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "stepcredit.selector" $redis | nindent 4 }}
  ports:
    - {name: redis, port: {{ .Values.redis.port }}, targetPort: redis}
{{- end }}
