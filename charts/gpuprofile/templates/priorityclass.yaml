{{- if .Values.priorityClass.create }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ .Values.priorityClass.name | quote }}
  labels: {{- include "gpuprofile.labels" . | nindent 4 }}
value: {{ int .Values.priorityClass.value }}
preemptionPolicy: Never
description: gpuprofile's agents give way to every other pod.
{{- end }}
