# shellcheck shell=sh

# summary REPORT ERRORS: one line, with the worst finding of a JSON report or else why there is none.
summary() {
    jq --exit-status --raw-output '.nodes[0] | [.findings[] | select(.status != "INFO")] as $found
        | "\(.verdict)\($found[0] // null | if . then ": \(.part) \(.check): \(.message)" else "" end)"
          + if ($found | length) > 1 then " (+\(($found | length) - 1) more)" else "" end
        | gsub("[[:cntrl:]]"; " ")' "$1" 2>/dev/null | grep . || echo "no verdict: $(head -n 1 "$2")"
}
