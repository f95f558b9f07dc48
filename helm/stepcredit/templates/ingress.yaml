{{- with .Values.ingress }}
{{- if .enabled }}
{{- $host := required "ingress.host: an Ingress needs a host name." .host -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "stepcredit.metadata" (list $ "api") | nindent 2 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .tlsSecret }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "stepcredit.name" $ }}-api, port: {name: http}}
{{- end }}
{{- end }}
