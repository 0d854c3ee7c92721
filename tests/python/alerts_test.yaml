# For `promtool test rules`. Each alert has a series that raises it, and a near miss that does not.
rule_files: [../../apps/deploy/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="shardwire"}', values: 1 0x5}
      - {series: 'up{job="shardwire-restarted"}', values: 1 1 0 0 1 1}
      - {series: 'up{job="other"}', values: 0x5}
    alert_rule_test:
      - alertname: ShardwireSchedulerDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: shardwire, severity: critical}
            exp_annotations:
              summary: The scheduler of shardwire is down, or refuses Prometheus's token.

  - interval: 1m
    input_series:
      - {series: 'shardwire_scheduler_restarts_total{job="a"}', values: 0x9 1x4 2x4 3x10}
      - {series: 'shardwire_scheduler_restarts_total{job="twice"}', values: 7x9 8x9 9x10}
    alert_rule_test:
      - alertname: ShardwireSchedulerRestarting
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations:
              summary: The scheduler of a keeps restarting.

  - interval: 1m
    input_series:
      - {series: 'shardwire_partitions{job="silent"}', values: 8x5}
      - {series: 'shardwire_up{job="silent"}', values: 1 1 0x3}
      - {series: 'shardwire_partitions{job="lost"}', values: 8 8 4x3}
      - {series: 'shardwire_up{job="lost"}', values: 1x5}
      - {series: 'shardwire_partitions{job="failed-over", node="server 0"}', values: 4 4 0x3}
      - {series: 'shardwire_up{job="failed-over", node="server 0"}', values: 1 1 0x3}
      - {series: 'shardwire_partitions{job="failed-over", node="server 1"}', values: 4 4 8x3}
      - {series: 'shardwire_up{job="failed-over", node="server 1"}', values: 1x5}
    alert_rule_test:
      - alertname: ShardwireRowsUnreachable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: silent, severity: critical}
            exp_annotations:
              summary: Some rows of silent have no server that answers.
          - exp_labels: {job: lost, severity: critical}
            exp_annotations:
              summary: Some rows of lost have no server that answers.

  - interval: 1m
    input_series:
      - {series: 'shardwire_healthy{job="a"}', values: 1 0x5}
      - {series: 'shardwire_healthy{job="brief"}', values: 1 1 0x4}
    alert_rule_test:
      - alertname: ShardwireUnhealthy
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations:
              summary: The health check of a fails. `shardwire top` says why.

  - interval: 1m
    input_series:
      - {series: 'shardwire_missing_copies{job="a"}', values: 2x15}
      - {series: 'shardwire_missing_copies{job="rebuilt"}', values: 2x9 0x5}
    alert_rule_test:
      - alertname: ShardwireCopiesMissing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: a, severity: critical}
            exp_annotations:
              summary: Shards of a lack copies, so another death may lose rows.

  - interval: 1m
    input_series:
      - {series: 'shardwire_failovers_total{job="a"}', values: 0x15 1x4}
      - {series: 'shardwire_failovers_total{job="long-ago"}', values: 0 1x19}
      - {series: 'shardwire_failovers_total{job="reset"}', values: 3x15 0x4}
    alert_rule_test:
      - alertname: ShardwireFailedOver
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: a, severity: info}
            exp_annotations:
              summary: Backups of a have taken over from a server.

  - interval: 1m
    input_series:
      - {series: 'shardwire_partitions_to_move{job="a"}', values: 90 80x11}
      - {series: 'shardwire_routing_epoch{job="a"}', values: 1 2x11}
      - {series: 'shardwire_partitions_to_move{job="slow"}', values: 90-1x12}
      - {series: 'shardwire_routing_epoch{job="slow"}', values: 1+1x12}
      - {series: 'shardwire_partitions_to_move{job="idle"}', values: 0x12}
      - {series: 'shardwire_routing_epoch{job="idle"}', values: 1x12}
    alert_rule_test:
      - alertname: ShardwireResizeStuck
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations:
              summary: A resize of a moves no rows.

  - interval: 1m
    input_series:
      - {series: 'shardwire_automatic_save_age_seconds{job="a"}', values: 0+60x70}
      - {series: 'shardwire_automatic_save_age_seconds{job="hourly"}', values: 0+60x62 0+60x7}
    alert_rule_test:
      - alertname: ShardwireSaveOverdue
        eval_time: 70m
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations:
              summary: Changes in a have not been saved for over an hour.

  - interval: 1m
    input_series:
      - {series: 'shardwire_calls_total{job="a", status="out_of_memory"}', values: 1+1x12}
      - {series: 'shardwire_calls_total{job="a", status="timed_out"}', values: 1 9x11}
      - {series: 'shardwire_calls_total{job="a", status="ok"}', values: 0+99x12}
    alert_rule_test:
      - alertname: ShardwireCallsFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: a, status: out_of_memory, severity: warning}
            exp_annotations:
              summary: Calls in a keep failing with out_of_memory.

  - interval: 1m
    input_series:
      - {series: 'shardwire_barrier_wait_seconds{job="a"}', values: 0+60x3}
      - {series: 'shardwire_barrier_wait_seconds{job="slow"}', values: 90x3}
    alert_rule_test:
      - alertname: ShardwireBarrierStuck
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations:
              summary: A barrier or a step of a has waited for over two minutes.

  - interval: 1m
    input_series:
      - {series: 'shardwire_barrier_delay_seconds_total{job="a", node="worker 0"}', values: 0+6x20}
      - {series: 'shardwire_barrier_delay_seconds_total{job="a", node="worker 1"}', values: 0+30x20}
    alert_rule_test:
      - alertname: ShardwireStraggler
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: a, node: worker 1, severity: info}
            exp_annotations:
              summary: The others in a often wait for worker 1.

  - interval: 1m
    input_series:
      - {series: 'shardwire_steps_total{job="a", team="stuck"}', values: 1 9x19}
      - {series: 'shardwire_steps_total{job="a", team="busy"}', values: 1+9x20}
      - {series: 'shardwire_steps_total{job="a", team="stepless"}', values: 0x20}
      - {series: 'shardwire_up{job="a", node="worker 0"}', values: 1x20}
      - {series: 'shardwire_steps_total{job="a", team="gone", namespace="b"}', values: 9x20}
      - {series: 'shardwire_up{job="a", node="worker 1", namespace="b"}', values: 0x20}
    alert_rule_test:
      - alertname: ShardwireTrainingStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: a, team: stuck, severity: warning}
            exp_annotations:
              summary: Team stuck of a has stopped taking steps.
