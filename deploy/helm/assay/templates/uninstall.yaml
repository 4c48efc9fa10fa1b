{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $rules := dict "nodes" "list" "nodes/status" "patch" }}
{{- include "assay.account" (dict "root" . "name" "uninstall" "rules" $rules "annotations" $hook) }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "assay.metadata" (list . "uninstall") | nindent 2 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  template:
    spec:
      serviceAccountName: {{ .Release.Name }}-uninstall
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      tolerations: {{ toJson .Values.tolerations }}
      restartPolicy: OnFailure
      containers:
        - name: uninstall
          {{- include "assay.helper" . | nindent 10 }}
          {{- /* The scripts' ConfigMap has gone by then. */}}
          command: [sh, -c, {{ print (.Files.Get "files/api.sh") (.Files.Get "files/uninstall.sh") | toJson }}]
          env: [{name: CONDITION, value: {{ .Values.condition.type | quote }}}]
