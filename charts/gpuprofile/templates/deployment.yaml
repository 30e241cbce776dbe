apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpuprofile-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuprofile.labels" . | nindent 4 }}
spec:
  # There is no leader election: all state is in the resources, so a new pod simply carries on.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "gpuprofile.operatorSelector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gpuprofile.operatorSelector" . | nindent 8 }}
      annotations: {{ toJson .Values.operator.podAnnotations }}
    spec:
      serviceAccountName: gpuprofile-operator
      terminationGracePeriodSeconds: 10
      {{- include "gpuprofile.operatorPod" . | nindent 6 }}
          ports:
            - name: metrics
              containerPort: {{ .Values.metrics.port }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          # Fails when the loop has made no progress for five minutes.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
