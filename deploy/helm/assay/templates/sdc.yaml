{{- define "assay.sdcJob" -}}
apiVersion: batch/v1
kind: Job
metadata:
  generateName: {{ .Release.Name }}-sdc-
  labels: {{- include "assay.selector" (list . "sdc") | nindent 4 }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: {{ int .Values.sdc.deadlineSeconds }}
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels: {{- include "assay.selector" (list . "sdc") | nindent 8 }}
    spec:
      restartPolicy: Never
      priorityClassName: {{ .Release.Namespace }}-{{ .Release.Name }}-sdc
      terminationGracePeriodSeconds: 10
      automountServiceAccountToken: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      containers:
        - name: sdc
          {{- include "assay.image" . | nindent 10 }}
          {{- include "assay.confined" 0 | nindent 10 }}
          command: [sh, /scripts/sdc.sh]
          args: {{ toStrings .Values.sdc.args | toJson }}
          env:
            - {name: STATE, value: /var/lib/assay}
            {{- include "assay.env" . | nindent 12 }}
          volumeMounts: {{- include "assay.mounts" . | nindent 12 }}
            - {name: shm, mountPath: /dev/shm} # for NCCL, in training
      volumes: {{- include "assay.volumes" . | nindent 8 }}
        - {name: shm, emptyDir: {medium: Memory}}
{{- end }}

{{- if .Values.sdc.enabled }}
{{- $name := printf "%s-schedule-sdc" .Release.Name }}
{{- include "assay.account" (dict "root" . "name" "schedule-sdc" "rules" (dict "nodes" "list")) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "assay.metadata" (list . "schedule-sdc") | nindent 2 }}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, list]}
  - {apiGroups: [batch], resources: [cronjobs], resourceNames: [{{ $name }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "assay.metadata" (list . "schedule-sdc") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}]
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: {{ .Release.Namespace }}-{{ .Release.Name }}-sdc}
value: {{ int .Values.sdc.priority }}
preemptionPolicy: Never
description: Tests of idle GPU nodes, which any job preempts
---
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "assay.metadata" (list . "schedule-sdc") | nindent 2 }}
spec:
  schedule: {{ .Values.sdc.schedule | quote }}
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      template:
        spec:
          serviceAccountName: {{ $name }}
          imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
          tolerations: {{ toJson .Values.tolerations }}
          restartPolicy: OnFailure
          containers:
            - name: schedule
              {{- include "assay.helper" . | nindent 14 }}
              command: [sh, /scripts/schedule-sdc.sh]
              env:
                - {name: CONDITION, value: {{ .Values.condition.type | quote }}}
                - {name: NAMESPACE, value: {{ .Release.Namespace | quote }}}
                - {name: CRONJOB, value: {{ $name }}}
                - {name: SELECTOR, value: {{ include "assay.nodeSelector" . | include "assay.query" | quote }}}
                - {name: JOB_SELECTOR, value: {{ include "assay.selector" (list . "sdc") | include "assay.query" | quote }}}
              volumeMounts: [{name: scripts, mountPath: /scripts}]
          volumes: [{name: scripts, configMap: {name: {{ .Release.Name }}-scripts}}]
{{- end }}
