# Prometheus's rules for Assay, which the dashboard needs too. docs/kubernetes.md describes them.
# They hold no limit on a reading: Assay judges those. The chart replaces `> 900`, `7 * 86400` and
# `offset 7d` by its settings.
groups:
  - name: assay
    rules:
      # A node is remembered for a day after its series have gone, unless Kubernetes has deleted it.
      - record: node:assay_check_age:seconds
        expr: |
          time() - max by (node) (last_over_time(assay_last_run_timestamp_seconds[1d]))
          unless on (node) (
            last_over_time(kube_node_info[25h]) unless on (node) kube_node_info and on () kube_node_info
          )

      # The range outlasts a missed scrape, a reboot, and the wait for AssayCheckStopped.
      - alert: AssayNodeFailed
        expr: |
          group by (node) (
            last_over_time(assay_verdict{verdict="FAIL"}[30m]) == 1
            or last_over_time(assay_failure_stands[30m]) == 1
          )
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} fails its check"
          description: |-
            {{ range printf "assay_finding_info{node=%q,status='FAIL'}" $labels.node | query }}{{ with .Labels -}}
            {{ .part }}{{ with .serial }} (serial {{ . }}){{ end }} {{ .check }}: {{ .cause }}. Action: {{ .action }}.
            {{ end }}{{ else }}No check has cleared an earlier failure.{{ end }}

      - alert: AssayNodeUndecided
        expr: group by (node) (last_over_time(assay_verdict{verdict="INCOMPLETE"}[5m]) == 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The check of {{ $labels.node }} is INCOMPLETE"
          description: |-
            {{ range printf "assay_finding_info{node=%q,status='INCOMPLETE'}" $labels.node | query }}{{ with .Labels -}}
            {{ .part }} {{ .check }}: {{ .cause }}. Action: {{ .action }}.
            {{ end }}{{ end }}

      - alert: AssayCheckStopped
        expr: node:assay_check_age:seconds > 900
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is no longer checked"
          description: >-
            Its newest check ended {{ $value | humanizeDuration }} ago. The node is down, the check hangs or
            is not started, or its metrics cannot be scraped.

      - alert: AssayCheckMissing
        expr: |
          group by (node) (
            (
              up{app_kubernetes_io_name="assay"}
              or label_replace(up{assay="expected"}, "node", "$1", "instance", "(.*?)(:[0-9]+)?")
            )
            unless on (job, instance) last_over_time(assay_last_run_timestamp_seconds[1d])
          )
          or absent(node:assay_check_age:seconds)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'No check has come from {{ or $labels.node "any node" }}'
          description: The check is not started, is given a wrong option, or is not scraped.

      - alert: AssaySdcFailed
        expr: group by (node) (last_over_time(assay_sdc_verdict{verdict="FAIL"}[30m]) == 1)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} failed its sdc run"
          description: |-
            {{ range printf "assay_sdc_finding_info{node=%q,status='FAIL'}" $labels.node | query }}{{ with .Labels -}}
            {{ .part }}{{ with .serial }} (serial {{ . }}){{ end }} {{ .check }}: {{ .cause }}. Action: {{ .action }}.
            {{ end }}{{ end }}

      - alert: AssaySdcUndecided
        expr: group by (node) (last_over_time(assay_sdc_verdict{verdict="INCOMPLETE"}[30m]) == 1)
        labels: {severity: warning}
        annotations:
          summary: "The sdc run of {{ $labels.node }} was INCOMPLETE"
          description: |-
            {{ range printf "assay_sdc_finding_info{node=%q,status='INCOMPLETE'}" $labels.node | query }}{{ with .Labels -}}
            {{ .part }} {{ .check }}: {{ .cause }}. Action: {{ .action }}.
            {{ end }}{{ end }}

      # Of the nodes that have had a run, and those that have had the chart's own series that long.
      - alert: AssaySdcOverdue
        expr: |
          group by (node) (
            assay_sdc_verdict
            or assay_failure_stands and on (node) last_over_time(assay_failure_stands[1h] offset 7d)
          )
          unless on (node) time() - assay_sdc_last_run_timestamp_seconds < 7 * 86400
          unless on (node) ALERTS{alertname=~"Assay(Node|Sdc)Failed"}
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.node }} is overdue for an sdc run"
          description: It has not been idle for long enough, or the run is not being started.

      # 4 FAIL, 3 not checked, 2 INCOMPLETE, 1 WARN, 0 PASS.
      - record: node:assay_state:max
        expr: |
          4 * group by (node) (ALERTS{alertname=~"Assay(Node|Sdc)Failed"})
          or 3 * group by (node) (ALERTS{alertname=~"AssayCheck(Stopped|Missing)", node!=""})
          or 2 * group by (node) (ALERTS{alertname=~"Assay(Node|Sdc)Undecided"})
          or max by (node) ({__name__=~"assay_(sdc_)?verdict", verdict="WARN"})
          or 3 * group by (node) (node:assay_check_age:seconds)
