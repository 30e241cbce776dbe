{{/* Names are fixed: two operators would fight over the same reports, so a second release must fail to install. */}}

{{- define "gpuprofile.labels" -}}
app.kubernetes.io/name: gpuprofile
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "gpuprofile.operatorSelector" -}}
app.kubernetes.io/name: gpuprofile
app.kubernetes.io/component: operator
{{- end }}

{{/* Takes a list of the image's values and the chart. */}}
{{- define "gpuprofile.image" -}}
{{- $image := first . -}}
{{ $image.repository }}:{{ $image.tag | default (last .).AppVersion }}
{{- end }}

{{- define "gpuprofile.operatorConfig" -}}
namespace: {{ .Release.Namespace | quote }}
tokenSecrets: {{ toJson .Values.hub.tokenSecrets }}
retries: {{ toJson .Values.retries }}
metrics: {{ toJson (pick .Values.metrics "address" "port") }}
agent:
  image: {{ include "gpuprofile.image" (list .Values.agent.image .Chart) | quote }}
  imagePullPolicy: {{ .Values.agent.image.pullPolicy }}
  imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
  serviceAccountName: gpuprofile-agent
  priorityClassName: {{ .Values.priorityClass.name | quote }}
  {{- range $key, $value := omit .Values.agent "image" }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
{{- end }}
