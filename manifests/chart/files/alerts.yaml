# A Prometheus rule file. Every replica reports each pool, hence the max.
groups:
  - name: playpen
    rules:
      - alert: PlaypenNoLeader
        expr: absent(playpen_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Playpen replica is running the pools
          description: Machines are not replaced and claims do not expire. Look at the operator's pods and its log.
      - alert: PlaypenPoolEmpty
        expr: max by (pool) (playpen_pods{state="ready"}) == 0 and max by (pool) (playpen_pool_target) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has had nothing ready for 15 minutes
          description: "`playpen status` says why."
      - alert: PlaypenPodsFailing
        expr: max by (pool) (playpen_pool_failing) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The new pods of pool {{ $labels.pool }} fail to start
          description: Older pods may still be serving. `playpen status` shows the last failure.
      - alert: PlaypenPodsUnschedulable
        expr: max by (pool) (playpen_pods{state="unschedulable"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: No node has room for pool {{ $labels.pool }}
          description: Add or uncordon a host, or lower the pool's size. `playpen status` has the scheduler's reason.
      - alert: PlaypenQueueNeverEmpties
        expr: max by (pool) (playpen_queue_depth) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Jobs have been waiting for pool {{ $labels.pool }} for 30 minutes on end
          description: Raise its maximum, or add hosts. `playpen claims list` shows who holds its machines.
      - alert: PlaypenReconcileErrors
        expr: sum by (action) (rate(playpen_reconcile_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The operator keeps failing to {{ $labels.action }}
          description: Its log has the cause, under "reconciling failed".
