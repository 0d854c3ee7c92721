groups:
  - name: shardwire
    rules:
      - alert: ShardwireSchedulerDown
        expr: up{job=~"shardwire.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The scheduler of {{ $labels.job }} is down, or refuses Prometheus's token.

      - alert: ShardwireSchedulerRestarting
        expr: increase(shardwire_scheduler_restarts_total[30m]) > 2.5
        labels: {severity: warning}
        annotations:
          summary: The scheduler of {{ $labels.job }} keeps restarting.

      # When all copies of a partition have died, no shard reports it. So compare with the past.
      - alert: ShardwireRowsUnreachable
        expr: |
          sum by (job) (shardwire_partitions * shardwire_up)
            < max_over_time(sum by (job) (shardwire_partitions)[1d:1m])
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Some rows of {{ $labels.job }} have no server that answers.

      - alert: ShardwireUnhealthy
        expr: shardwire_healthy == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The health check of {{ $labels.job }} fails. `shardwire top` says why.

      - alert: ShardwireCopiesMissing
        expr: shardwire_missing_copies > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Shards of {{ $labels.job }} lack copies, so another death may lose rows.

      - alert: ShardwireFailedOver
        expr: increase(shardwire_failovers_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: Backups of {{ $labels.job }} have taken over from a server.

      - alert: ShardwireResizeStuck
        expr: shardwire_partitions_to_move > 0 and changes(shardwire_routing_epoch[5m]) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A resize of {{ $labels.job }} moves no rows.

      - alert: ShardwireSaveOverdue
        expr: shardwire_automatic_save_age_seconds > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Changes in {{ $labels.job }} have not been saved for over an hour.

      - alert: ShardwireCallsFailing
        expr: sum by (job, namespace, status) (rate(shardwire_calls_total{status!="ok"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls in {{ $labels.job }} keep failing with {{ $labels.status }}.

      - alert: ShardwireBarrierStuck
        expr: shardwire_barrier_wait_seconds > 120
        labels: {severity: warning}
        annotations:
          summary: A barrier or a step of {{ $labels.job }} has waited for over two minutes.

      - alert: ShardwireStraggler
        expr: rate(shardwire_barrier_delay_seconds_total[5m]) > 0.25
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The others in {{ $labels.job }} often wait for {{ $labels.node }}.

      - alert: ShardwireTrainingStalled
        expr: |
          changes(shardwire_steps_total[5m]) == 0 and shardwire_steps_total > 0
            and on (job, namespace) shardwire_up{node=~"worker.*"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Team {{ $labels.team }} of {{ $labels.job }} has stopped taking steps.
