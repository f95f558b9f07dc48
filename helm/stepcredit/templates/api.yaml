{{- $api := list . "api" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "stepcredit.metadata" $api | nindent 2 }}
spec:
  replicas: {{ .Values.api.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "stepcredit.selector" $api | nindent 6 }}
  template:
    metadata:
      {{- include "stepcredit.podMetadata" (append $api .Values.auth.token) | nindent 6 }}
    spec:
      {{- include "stepcredit.podSpec" (list . .Values.api) | nindent 6 }}
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "stepcredit.selector" $api | nindent 14 }}
      containers:
        - name: api
          {{- include "stepcredit.container" (list . .Values.api.image) | nindent 10 }}
          command: [stepcredit, api]
          env:
            {{- include "stepcredit.allowEnv" . | nindent 12 }}
            {{- include "stepcredit.serviceEnv" (list . .Values.api.port) | nindent 12 }}
          ports:
            - {name: http, containerPort: {{ .Values.api.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # The Service goes on sending requests here for a moment.
            preStop: {exec: {command: [sleep, "5"]}}
          resources:
            {{- toYaml .Values.api.resources | nindent 12 }}
          volumeMounts:
            {{- include "stepcredit.mounts" . | nindent 12 }}
      volumes:
        {{- include "stepcredit.volumes" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "stepcredit.metadata" $api | nindent 2 }}
spec:
  type: {{ .Values.api.serviceType }}
  selector:
    {{- include "stepcredit.selector" $api | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.api.port }}, targetPort: http}
{{- if gt (int .Values.api.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "stepcredit.metadata" $api | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "stepcredit.selector" $api | nindent 6 }}
{{- end }}
