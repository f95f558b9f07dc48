{{/* Takes the root, a name's ending and further labels, which win over the chart's own. */}}
{{- define "stepcredit.monitoringMetadata" -}}
{{- $own := include "stepcredit.metadata" (slice . 0 2) | fromYaml -}}
{{- merge (dict "labels" (last . | deepCopy)) $own | toYaml -}}
{{- end }}

{{- with .Values.metrics }}
{{- if .serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "stepcredit.monitoringMetadata" (list $ "metrics" .serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "stepcredit.selector" (list $) | nindent 6 }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [api, scheduler]}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .serviceMonitor.interval }}
      {{- if not .public }}
      authorization:
        credentials: {name: {{ include "stepcredit.secret" $ | quote }}, key: token}
      {{- end }}
{{- end }}
{{- if .rules.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "stepcredit.monitoringMetadata" (list $ "rules" .rules.labels) | nindent 2 }}
spec:
  {{- $.Files.Get "files/rules.yaml" | nindent 2 }}
{{- end }}
{{- if .dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "stepcredit.monitoringMetadata" (list $ "dashboard" .dashboard.labels) | nindent 2 }}
data:
  stepcredit.json: |
    {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
