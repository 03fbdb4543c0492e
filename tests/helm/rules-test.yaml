rule_files: [../../helm/cabine/files/rules.yaml]
tests:
  - name: a healthy lane raises nothing, and an old alert is forgotten
    interval: 1m
    input_series:
      - {series: 'cabine_link_up{lane="1"}', values: 1x60}
      - {series: 'cabine_partitions_owned{lane="1", pod="a"}', values: 1x60}
      - {series: 'cabine_partitions_owned{lane="1", pod="b"}', values: 0x60}
      - {series: 'cabine_alerts_total{lane="1", kind="orphan"}', values: 3x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}
  - name: a lane with only a standby, a dead link and its first alert
    interval: 1m
    input_series:
      - {series: 'cabine_link_up{lane="1"}', values: 0x60}
      - {series: 'cabine_partitions_owned{lane="1", pod="b"}', values: 0x60}
      - {series: 'cabine_alerts_total{lane="1", kind="orphan"}', values: _x25 1x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="CabineLinkDown"}', value: 1}
          - {labels: '{alertname="CabineNoWorker"}', value: 1}
          - {labels: '{alertname="CabineNoStandby"}', value: 1}
          - {labels: '{alertname="CabineAlertRaised"}', value: 1}
