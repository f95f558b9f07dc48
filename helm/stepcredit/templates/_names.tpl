{{/* Short enough for what KubeRay appends, and a DNS-1035 label, as it and Services demand. */}}
{{- define "stepcredit.name" -}}
{{- $own := contains "stepcredit" .Release.Name | ternary .Release.Name (printf "%s-stepcredit" .Release.Name) -}}
{{- $name := .Values.fullnameOverride | default $own -}}
{{- if not (regexMatch "^[a-z]([a-z0-9-]{0,38}[a-z0-9])?$" $name) -}}
{{- fail (printf "The name %q must begin with a letter, and have at most 40 letters, digits and dashes. Choose another release name, or set fullnameOverride." $name) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{/* Takes the root and a component. It holds no version, which would restart Ray at each upgrade. */}}
{{- define "stepcredit.selector" -}}
app.kubernetes.io/name: stepcredit
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with rest . }}
app.kubernetes.io/component: {{ first . }}
{{- end }}
{{- end }}

{{- define "stepcredit.labels" -}}
{{- $root := first . -}}
{{ include "stepcredit.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" }}
{{- end }}

{{/* The metadata of a component's object. */}}
{{- define "stepcredit.metadata" -}}
name: {{ prepend (rest .) (include "stepcredit.name" (first .)) | join "-" }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "stepcredit.labels" . | nindent 2 }}
{{- end }}

{{- define "stepcredit.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "stepcredit.secret" -}}
{{ .Values.auth.existingSecret | default (include "stepcredit.name" .) }}
{{- end }}
