{{- $metrics := .Values.metrics }}
{{- if $metrics.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ include "assay.labelled" (list . "check" $metrics.podMonitor.labels) }}
spec:
  selector:
    matchLabels: {{- include "assay.selector" (list . "check") | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      path: /metrics.txt
      interval: 60s
      # The target has `node` for the sake of `up`. Without this, the page's would be `exported_node`.
      honorLabels: true
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        - {action: replace, replacement: assay, targetLabel: app_kubernetes_io_name}
        # A node keeps its series when its pod is replaced.
        - {action: replace, sourceLabels: [node], targetLabel: instance}
        - {action: labeldrop, regex: pod}
{{- end }}

{{- if $metrics.rules.enabled }}
{{- $days := int $metrics.rules.sdcOverdueDays }}
{{- if lt $days 1 }}
{{- fail "metrics.rules.sdcOverdueDays must be a whole number, 1 or more" }}
{{- end }}
{{- $file := .Files.Get "files/rules.yaml"
  | replace "> 900" (printf "> %d" (int .Values.condition.staleSeconds))
  | replace "7 * 86400" (printf "%d * 86400" $days)
  | replace "offset 7d" (printf "offset %dd" $days) | fromYaml }}
{{- $rules := list }}
{{- range (first $file.groups).rules }}
{{- if or $.Values.sdc.enabled (not (has .alert (list "AssaySdcUndecided" "AssaySdcOverdue"))) }}
{{- $rules = append $rules . }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ include "assay.labelled" (list . "rules" $metrics.rules.labels) }}
spec:
  groups:
    - name: assay
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}

{{- if $metrics.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ include "assay.labelled" (list . "dashboard" $metrics.dashboard.labels) }}
data:
  assay.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}

{{- /* Metadata with the site's labels too: (list . "component" LABELS). */}}
{{- define "assay.labelled" }}
{{- $metadata := include "assay.metadata" (initial .) | fromYaml }}
{{- range $key, $value := last . }}
{{- $_ := set $metadata.labels $key (toString $value) }}
{{- end }}
{{- toJson $metadata }}
{{- end }}
