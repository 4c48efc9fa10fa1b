{{- define "assay.preflight" -}}
initContainers:
  - name: assay-preflight
    {{- include "assay.image" . | nindent 4 }}
    {{- include "assay.confined" 65534 | nindent 4 }}
    args: {{ toStrings .Values.preflight.args | toJson }}
    env: {{- include "assay.env" . | nindent 6 }}
      {{- range .Values.preflight.env }}
      - {{ toJson . }}
      {{- end }}
    resources: {limits: {{ .Values.preflight.limits | default (dict "nvidia.com/gpu" 8) | toJson }}}
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts: [{name: assay-results, mountPath: /results}]
volumes: [{name: assay-results, emptyDir: {}}]
{{- end -}}

# Patches that put the check before a Job's containers, or a Pod's.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "assay.metadata" (list . "preflight") | nindent 2 }}
data:
  job: |
    spec:
      template:
        spec: {{- include "assay.preflight" . | nindent 10 }}
  pod: |
    spec: {{- include "assay.preflight" . | nindent 6 }}
