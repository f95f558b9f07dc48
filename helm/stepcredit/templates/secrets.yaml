{{- range $section := list "auth" "hub" }}
{{- with get $.Values $section }}
{{- if and .token .existingSecret }}
{{- fail (printf "%s: set token or existingSecret, not both." $section) }}
{{- end }}
{{- end }}
{{- end }}
{{- if not .Values.auth.existingSecret }}
{{- $kept := dig "data" dict (lookup "v1" "Secret" .Release.Namespace (include "stepcredit.name" .)) }}
{{- $given := dict "token" (b64enc .Values.auth.token) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "stepcredit.metadata" (list .) | nindent 2 }}
data:
  {{- range list "token" "auth_token" "redis-password" }}
  {{ . }}: {{ coalesce (get $given .) (get $kept .) (randAlphaNum 48 | b64enc) | quote }}
  {{- end }}
{{- end }}
{{- with .Values.hub.token }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "stepcredit.metadata" (list $ "hub") | nindent 2 }}
data:
  token: {{ b64enc . | quote }}
{{- end }}
