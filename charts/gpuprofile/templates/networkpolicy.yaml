{{- if .Values.networkPolicy.enabled }}
{{- $agents := "{matchLabels: {app.kubernetes.io/name: gpuprofile, app.kubernetes.io/component: agent}}" }}
# A network pair has no authentication, and gloo chooses its own ports.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gpuprofile-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuprofile.labels" . | nindent 4 }}
spec:
  podSelector: {{ $agents }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {{ $agents }}
{{- end }}
