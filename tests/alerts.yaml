# For `promtool test rules`: each alert fires when it should, and none does on a healthy pool.
rule_files: [../manifests/chart/files/alerts.yaml]
tests:
  - name: healthy
    interval: 1m
    input_series:
      - {series: 'playpen_leader{pod="a"}', values: 1x60}
      - {series: 'playpen_leader{pod="b"}', values: 0x60}
      - {series: 'playpen_pods{pool="warm", state="ready"}', values: 2x60}
      - {series: 'playpen_pool_target{pool="warm"}', values: 2x60}
      - {series: 'playpen_pods{pool="zero", state="ready"}', values: 0x60}
      - {series: 'playpen_pool_target{pool="zero"}', values: 0x60}
      - {series: 'playpen_queue_depth{pool="warm"}', values: 3x20 0 3x30}
      - {series: 'playpen_reconcile_errors_total{action="create_pod"}', values: 0x9 1x50}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 45m, exp_samples: []}
  - name: broken
    interval: 1m
    input_series:
      - {series: 'playpen_leader{pod="a"}', values: 0x60}
      - {series: 'playpen_pods{pool="p", state="ready"}', values: 0x60}
      - {series: 'playpen_pods{pool="p", state="unschedulable"}', values: 2x60}
      - {series: 'playpen_pool_target{pool="p"}', values: 2x60}
      - {series: 'playpen_pool_failing{pool="p"}', values: 1x60}
      - {series: 'playpen_queue_depth{pool="p"}', values: 1x60}
      - {series: 'playpen_reconcile_errors_total{action="create_pod"}', values: 0+1x60}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples: [{labels: "{}", value: 6}]
