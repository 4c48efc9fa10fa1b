{{- if le (int .Values.condition.staleSeconds) (mul 2 .Values.check.intervalSeconds) }}
{{- fail "condition.staleSeconds must be more than twice check.intervalSeconds" }}
{{- end }}
{{- $args := toStrings .Values.check.args }}
{{- if .Values.history.enabled }}
{{- $args = concat $args (list "--keep" "/var/lib/assay/checks" "--keep-size" (toString .Values.history.size)) }}
{{- end }}
{{- include "assay.account" (dict "root" . "name" "check" "rules" (dict "nodes/status" "get, patch")) }}
---
# A role cannot tell one node from another, so this holds each pod to its own node's condition.
{{- $policy := printf "%s-%s-check" .Release.Namespace .Release.Name }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: {{ $policy }}}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}]
  matchConditions:
    - name: account
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}-check'
  validations:
    - message: a check may change only its own node
      expression: object.metadata.name in request.userInfo.extra['authentication.kubernetes.io/node-name']
    - message: a check may change only its own condition
      expression: >-
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        ['capacity', 'allocatable', 'addresses'].all(key, dyn(object.status)[?key] == dyn(oldObject.status)[?key]) &&
        object.status.conditions.filter(c, c.type != '{{ .Values.condition.type }}') ==
        oldObject.status.conditions.filter(c, c.type != '{{ .Values.condition.type }}')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: {{ $policy }}}
spec: {policyName: {{ $policy }}, validationActions: [Deny]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "assay.metadata" (list . "check") | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "assay.selector" (list . "check") | nindent 6 }}
  updateStrategy: {rollingUpdate: {maxUnavailable: 25%}}
  template:
    metadata:
      labels: {{- include "assay.selector" (list . "check") | nindent 8 }}
      annotations:
        assay/scripts: {{ include "assay.scripts" . | sha256sum | quote }}
        kubectl.kubernetes.io/default-container: check
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ .Values.metrics.port | quote }}
        prometheus.io/path: /metrics.txt
    spec:
      nodeSelector: {{ include "assay.nodeSelector" . }}
      tolerations: [{operator: Exists}]
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      priorityClassName: {{ .Values.check.priorityClassName | quote }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      serviceAccountName: {{ .Release.Name }}-check
      automountServiceAccountToken: false
      hostPID: true # the age of the driver's threads shows that a GPU was reset
      containers:
        - name: check
          {{- include "assay.image" . | nindent 10 }}
          command: [sh, /scripts/check.sh]
          args: {{ toJson $args }}
          env:
            # It asks for no GPU, so that all stay free for jobs.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: INTERVAL, value: {{ int .Values.check.intervalSeconds | quote }}}
            - {name: SDC, value: {{ .Values.sdc.enabled | quote }}}
            - {name: STATE, value: /var/lib/assay}
            - {name: SHARED, value: /run/assay}
            {{- include "assay.env" . | nindent 12 }}
          resources: {{ toJson .Values.check.resources }}
          # Only a privileged container may open /dev/kmsg, and devices that it was not allotted.
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: shared, mountPath: /run/assay}
            - {name: kernel-log, mountPath: /dev/kmsg, readOnly: true}
            - {name: sys, mountPath: /sys, readOnly: true} # a pod's own lacks the node's interfaces and bonds
            {{- include "assay.mounts" . | nindent 12 }}
        # With hostPID, /proc shows a user the files of all its processes on the node, tokens among
        # them. So these two are not `nobody`, and not the same user.
        - name: publish
          {{- include "assay.helperAs" (list . 64101) | nindent 10 }}
          command: [sh, /scripts/publish.sh]
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - {name: ASSAY_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: CONDITION, value: {{ .Values.condition.type | quote }}}
            - {name: STALE, value: {{ int .Values.condition.staleSeconds | quote }}}
            - {name: SHARED, value: /run/assay}
          volumeMounts:
            - {name: scripts, mountPath: /scripts}
            - {name: shared, mountPath: /run/assay, readOnly: true}
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}
        - name: metrics
          {{- include "assay.helperAs" (list . 64102) | nindent 10 }}
          command: [busybox, httpd, -f, -p, {{ .Values.metrics.port | quote }}, -h, /run/assay/www]
          env: [{name: NVIDIA_VISIBLE_DEVICES, value: void}]
          ports: [{name: metrics, containerPort: {{ .Values.metrics.port }}}]
          volumeMounts: [{name: shared, mountPath: /run/assay/www, subPath: www, readOnly: true}]
      volumes:
        - {name: shared, emptyDir: {medium: Memory}}
        - {name: kernel-log, hostPath: {path: /dev/kmsg, type: CharDevice}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
        {{- include "assay.volumes" . | nindent 8 }}
