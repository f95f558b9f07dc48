{{- $wanted := dict }}
{{- if not .Values.storage.s3.url }}
{{- $_ := set $wanted "storage" .Values.storage.volume }}
{{- end }}
{{- if .Values.modelCache.enabled }}
{{- $_ := set $wanted "cache" .Values.modelCache.volume }}
{{- end }}
{{- range $name, $volume := $wanted }}
{{- if not $volume.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "stepcredit.metadata" (list $ $name) | nindent 2 }}
  {{- if eq $name "storage" }}
  annotations:
    helm.sh/resource-policy: keep
  {{- end }}
spec:
  accessModes: [{{ $volume.accessMode }}]
  {{- with $volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ $volume.size }}}
{{- end }}
{{- end }}
