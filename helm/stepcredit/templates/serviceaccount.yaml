# KubeRay gives this account the autoscaler's rights. Only the head pod mounts its token.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "stepcredit.metadata" (list .) | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
