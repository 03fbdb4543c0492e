rule_files: [../../helm/cabine/files/rules.yaml]
tests:
  - name: a healthy lane raises nothing, and an old alert is forgotten
    interval: 1m
    input_series:
      - {series: 'cabine_link_up{lane="1"}', values: 1x60}
      - {series: 'cabine_partitions_owned{lane="1", pod="a"}', values: 1x60}
      - {series: 'cabine_partitions_owned{lane="1", pod="b"}', values: 0x60}
      - {series: 'cabine_alerts_total{lane="1", kind="orphan", severity="critical"}', values: 3x60}
      - {series: 'cabine_settled_total{lane="1", direction="incoming"}', values: 0+1000x60}
      - {series: 'cabine_rejected_total{lane="1", direction="incoming", code="AC03"}', values: 0+50x60}
      - {series: 'cabine_outbox_age_seconds{lane="1", outbox="outbox.primary.general"}', values: 50x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}
  - name: a lane with only a standby, a dead link and its first alert
    interval: 1m
    input_series:
      - {series: 'cabine_link_up{lane="1"}', values: 0x60}
      - {series: 'cabine_partitions_owned{lane="1", pod="b"}', values: 0x60}
      - {series: 'cabine_alerts_total{lane="1", kind="orphan", severity="critical"}', values: _x25 1x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="CabineLinkDown"}', value: 1}
          - {labels: '{alertname="CabineNoWorker"}', value: 1}
          - {labels: '{alertname="CabineNoStandby"}', value: 1}
          - {labels: '{alertname="CabineAlertRaised"}', value: 1}
  - name: alerts keep their severity, and a lane that refuses every credit pages
    interval: 1m
    input_series:
      - {series: 'cabine_link_up{lane="1"}', values: 1x30}
      - {series: 'cabine_partitions_owned{lane="1", pod="a"}', values: 1x30}
      - {series: 'cabine_partitions_owned{lane="1", pod="b"}', values: 0x30}
      - {series: 'cabine_alerts_total{lane="1", kind="orphan", severity="critical"}', values: _x25 1x5}
      - {series: 'cabine_alerts_total{lane="1", kind="spi_notice", severity="warning"}', values: _x25 1x5}
      - {series: 'cabine_settled_total{lane="1", direction="incoming"}', values: 0+100x25 2500x5}
      - {series: 'cabine_rejected_total{lane="1", direction="incoming", code="AC03"}', values: _x26 100+100x4}
      - {series: 'cabine_outbox_age_seconds{lane="1", outbox="outbox.primary.answers"}', values: 0x25 20x5}
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 28m
        exp_samples:
          - {labels: '{alertname="CabineAlertRaised", severity="critical"}', value: 1}
          - {labels: '{alertname="CabineAlertRaised", severity="warning"}', value: 1}
          - {labels: '{alertname="CabineRejecting", severity="critical"}', value: 1}
          - {labels: '{alertname="CabineOutboxWaiting", severity="critical"}', value: 1}
