apiVersion: v1
kind: ConfigMap
metadata: {{- include "assay.metadata" (list . "scripts") | nindent 2 }}
data: {{- include "assay.scripts" . | nindent 2 }}
  sdc-job.json: {{ include "assay.sdcJob" . | fromYaml | toJson | quote }}
