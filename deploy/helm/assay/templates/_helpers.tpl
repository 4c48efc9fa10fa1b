{{/* These take (list . "component"). */}}
{{- define "assay.selector" -}}
app.kubernetes.io/name: assay
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "assay.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
namespace: {{ (first .).Release.Namespace }}
labels: {{- include "assay.selector" . | nindent 2 }}
{{- end }}

{{/* An account and its rights over nodes: (dict "root" . "name" NAME "rules" VERBS_BY_RESOURCE "annotations" DICT). */}}
{{- define "assay.account" -}}
{{- $release := .root.Release }}
{{- $global := printf "%s-%s-%s" $release.Namespace $release.Name .name }}
{{- $annotations := .annotations | default dict | toJson -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "assay.metadata" (list .root .name) | nindent 2 }}
  annotations: {{ $annotations }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $global }}, annotations: {{ $annotations }}}
rules:
  {{- range $resource, $verbs := .rules }}
  - {apiGroups: [""], resources: [{{ $resource }}], verbs: [{{ $verbs }}]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $global }}, annotations: {{ $annotations }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $global }}}
subjects: [{kind: ServiceAccount, name: {{ $release.Name }}-{{ .name }}, namespace: {{ $release.Namespace }}}]
{{- end }}

{{- define "assay.nodeSelector" -}}
{{- $labels := dict }}
{{- range $key, $value := .Values.nodeSelector | default (dict "nvidia.com/gpu.present" "true") }}
{{- $_ := set $labels $key (toString $value) }}
{{- end }}
{{- toJson $labels }}
{{- end }}

{{/* A mapping of labels, as a selector in a URL. */}}
{{- define "assay.query" -}}
{{- $terms := list }}
{{- range $key, $value := fromYaml . }}
{{- $terms = append $terms (printf "%s=%s" $key $value) }}
{{- end }}
{{- join "," $terms | urlquery }}
{{- end }}

{{- define "assay.image" -}}
image: {{ required "set `image` to Assay's image, where the nodes can pull it" .Values.image | quote }}
{{- end }}

{{/* A container that runs as this user, with no privilege. */}}
{{- define "assay.confined" -}}
securityContext:
  {{- if . }}
  runAsNonRoot: true
  {{- end }}
  runAsUser: {{ . }}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* A container that only runs a script or a server: (list . USER). */}}
{{- define "assay.helperAs" -}}
{{ include "assay.image" (first .) }}
{{ include "assay.confined" (last .) }}
resources: {requests: {cpu: 5m, memory: 16Mi}}
{{- end }}

{{- define "assay.helper" -}}
{{ include "assay.helperAs" (list . 65534) }}
{{- end }}

{{- define "assay.env" -}}
- {name: ASSAY_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
{{- range .Values.env }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* The mounts and volumes of a pod that runs Assay on a node. */}}
{{- define "assay.mounts" -}}
- {name: scripts, mountPath: /scripts}
- {name: state, mountPath: /var/lib/assay}
- {name: rdma, mountPath: /dev/infiniband, readOnly: true}
- {name: tmp, mountPath: /tmp}
{{- range .Values.volumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "assay.volumes" -}}
- {name: scripts, configMap: {name: {{ .Release.Name }}-scripts}}
- {name: state, hostPath: {path: {{ .Values.stateFolder | quote }}, type: DirectoryOrCreate}}
- {name: rdma, hostPath: {path: /dev/infiniband, type: DirectoryOrCreate}}
- {name: tmp, emptyDir: {medium: Memory}}
{{- range .Values.volumes }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "assay.scripts" -}}
{{ (.Files.Glob "files/*.sh").AsConfig }}
{{- end }}
