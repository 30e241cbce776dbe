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
    spec:
      serviceAccountName: gpuprofile-operator
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.operator.nodeSelector }}
      tolerations: {{ toJson .Values.operator.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ include "gpuprofile.image" (list .Values.operator.image .Chart) | quote }}
          imagePullPolicy: {{ .Values.operator.image.pullPolicy }}
          command: [gpuprofile-operator]
          env:
            - name: GPUPROFILE_OPERATOR_CONFIG
              {{- /* The kubelet expands $(NAME) in a value, and $$ to $. */}}
              value: {{ include "gpuprofile.operatorConfig" . | fromYaml | toJson | replace "$" "$$" | quote }}
            - name: HOME
              value: /tmp
            {{- with .Values.operator.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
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
          resources: {{ toJson .Values.operator.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
