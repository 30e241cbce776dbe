apiVersion: v1
kind: Service
metadata:
  name: gpuprofile-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuprofile.labels" . | nindent 4 }}
spec:
  selector: {{- include "gpuprofile.operatorSelector" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ .Values.metrics.port }}
      targetPort: metrics
