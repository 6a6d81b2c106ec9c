# Prometheus alert rules, for a scrape job named gradeline.
groups:
  - name: gradeline
    rules:
      - alert: GradelineDown
        expr: up{job="gradeline"} == 0 or gradeline_healthy == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} is not grading" }
      - alert: GradelineFailingPieces
        expr: >
          sum by (instance) (rate(gradeline_verdicts_total{status="failed"}[10m]))
          > 0.01 * sum by (instance) (rate(gradeline_verdicts_total[10m]))
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "Over 1% of the pieces on {{ $labels.instance }} fail" }
      - alert: GradelineDroppingResults
        expr: increase(gradeline_dropped_results_total[10m]) > 0
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} gives verdicts that it cannot store" }
      - alert: GradelineSorterAway
        expr: gradeline_alarm{alarm="modbus"} == 1
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "The sorter takes no verdicts from {{ $labels.instance }}" }
      - alert: GradelineAlarm
        expr: gradeline_alarm == 1
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.alarm }} on {{ $labels.instance }}" }
      - alert: GradelineNoPieces
        expr: increase(gradeline_lines_total[10m]) > 0 and increase(gradeline_entered_total[10m]) == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Lines come but no pieces on {{ $labels.instance }}: is the lamp on?" }
