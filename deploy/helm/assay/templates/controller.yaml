{{- $rules := dict "nodes" (ternary "list, patch" "list" .Values.cordon.enabled) "nodes/status" "patch" }}
{{- include "assay.account" (dict "root" . "name" "controller" "rules" $rules) }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "assay.metadata" (list . "controller") | nindent 2 }}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "assay.selector" (list . "controller") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "assay.selector" (list . "controller") | nindent 8 }}
      annotations:
        assay/scripts: {{ include "assay.scripts" . | sha256sum | quote }}
    spec:
      serviceAccountName: {{ .Release.Name }}-controller
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      priorityClassName: {{ .Values.check.priorityClassName | quote }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: controller
          {{- include "assay.helper" . | nindent 10 }}
          command: [sh, /scripts/controller.sh]
          env:
            - {name: CONDITION, value: {{ .Values.condition.type | quote }}}
            - {name: INTERVAL, value: {{ int .Values.check.intervalSeconds | quote }}}
            - {name: STALE, value: {{ int .Values.condition.staleSeconds | quote }}}
            {{- if .Values.cordon.enabled }}
            - {name: MAX_CORDONED, value: {{ int .Values.cordon.maxNodes | quote }}}
            {{- end }}
          volumeMounts: [{name: scripts, mountPath: /scripts}]
      volumes: [{name: scripts, configMap: {name: {{ .Release.Name }}-scripts}}]
