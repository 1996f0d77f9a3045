groups:
  - name: afstream
    rules:
      - alert: AfstreamDown
        expr: absent(afstream_ready) or max by (job) (up{job=~"afstream.*"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker answers. The last line of a worker's log says why it stopped.

      - alert: AfstreamWorkerNotReady
        expr: afstream_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has been joining, restoring or stalled for 5 minutes. Its /ready says which."

      - alert: AfstreamFallingBehind
        expr: >-
          sum by (job) (afstream_lag_records) > 100000
          and sum by (job) (afstream_lag_records) >= sum by (job) (afstream_lag_records offset 5m)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Lag is high and not falling. Add workers, up to one for each partition.

      - alert: AfstreamRecoveringOften
        expr: increase(afstream_recoveries_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps going back to its checkpoint. Its log names each cause."

      - alert: AfstreamSlowCommits
        expr: histogram_quantile(0.99, sum by (job, le) (rate(afstream_commit_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One commit in a hundred takes over a second. Check the brokers.

      - alert: AfstreamMalformedInput
        expr: >-
          sum by (job) (rate(afstream_outcomes_total{outcome=~"malformed_.*"}[5m]))
          / sum by (job) (rate(afstream_records_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of the input is malformed. `afstream dead-letters` gives the reasons.

      - alert: AfstreamLateLabels
        expr: >-
          sum by (job) (rate(afstream_outcomes_total{outcome="late"}[15m]))
          / sum by (job) (rate(afstream_outcomes_total{outcome=~"late|learnt"}[15m])) > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of labels come after their event has expired. Raise label-wait.

      - alert: AfstreamSampling
        expr: sum by (job) (rate(afstream_outcomes_total{outcome="unsampled"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Only a sample of events waits for labels. Raise max-waiting or waiting-memory.
