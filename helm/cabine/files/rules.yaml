# Every replica of the API reports the same lane, hence `max`. docs/runbook.md says what to do about each.
groups:
  - name: cabine
    interval: 3s
    rules:
      # A code's first rejections are a new series, in which increase() would see no rise.
      - record: cabine:rejected:2m
        expr: >-
          max by (lane, direction, code) (cabine_rejected_total) - (
            max by (lane, direction, code) (max_over_time(cabine_rejected_total[1h] offset 2m))
            or 0 * max by (lane, direction, code) (cabine_rejected_total)
          )
      - alert: CabineLinkDown
        expr: max by (lane) (cabine_link_up) == 0
        labels: {severity: critical}
        annotations: {summary: "Lane {{ $labels.lane }} is not reading ICOM, or cannot post to it, so its Pix time out."}
      - alert: CabineNoWorker
        expr: max by (lane) (cabine_link_up) unless on (lane) (sum by (lane) (cabine_partitions_owned) > 0)
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "No worker owns a partition of lane {{ $labels.lane }}."}
      - alert: CabineNoStandby
        expr: count by (lane) (cabine_partitions_owned) < 2
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Lane {{ $labels.lane }} has one warm worker, so losing its disk would mean a full restore."}
      - alert: CabineBacklog
        expr: sum by (lane) (cabine_records_waiting{topic=~"orders|inbox|operations"}) > 2000
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The workers of lane {{ $labels.lane }} are not keeping up with payments."}
      - alert: CabineRejecting
        expr: >-
          sum by (lane, direction) (cabine:rejected:2m) > 20
          unless sum by (lane, direction) (cabine:rejected:2m)
          < max by (lane, direction) (increase(cabine_settled_total[2m]))
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "Lane {{ $labels.lane }} rejects at least half of its {{ $labels.direction }} Pix."}
      - alert: CabineOutboxWaiting
        expr: max by (lane) (cabine_outbox_age_seconds{outbox=~"outbox.primary.(answers|payments)"}) > 15
        labels: {severity: critical}
        annotations: {summary: "Messages of lane {{ $labels.lane }} wait to be posted, and are close to their time limit."}
      - alert: CabineStopped
        expr: max by (lane) (cabine_stopped) == 1
        labels: {severity: critical}
        annotations: {summary: "Lane {{ $labels.lane }} pays nobody until two operators resume it."}
      - alert: CabineParked
        expr: max by (lane) (cabine_parked_records) > 0
        labels: {severity: critical}
        annotations: {summary: "Lane {{ $labels.lane }} has {{ $value }} parked records."}
      - alert: CabineOperationsUnanswered
        expr: max by (lane) (cabine_open_operations{older_than="12h"}) - max by (lane) (cabine_held_orders) > 0
        labels: {severity: warning}
        annotations: {summary: "Lane {{ $labels.lane }} has operations that no answer will end."}
      - alert: CabineAlertRaised
        # It has the alert's own severity. A kind's first alert is a new series, in which increase() would see no rise.
        expr: >-
          max by (lane, kind, severity) (cabine_alerts_total)
          unless max by (lane, kind, severity) (cabine_alerts_total)
          == max by (lane, kind, severity) (max_over_time(cabine_alerts_total[1h] offset 10m))
        annotations: {summary: "Lane {{ $labels.lane }} has raised {{ $labels.kind }}."}
      - alert: CabineProjectionBehind
        expr: min by (lane) (cabine_projection_behind) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The console and the metrics of lane {{ $labels.lane }} are out of date."}
      - alert: CabineLaneNotServed
        expr: min by (lane) (cabine_lane_served) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "An API does not serve lane {{ $labels.lane }}, nor report on it."}
      - alert: CabineCertificateExpiring
        expr: min by (lane, certificate) (cabine_certificate_expiry_seconds) - time() < 30 * 86400
        labels: {severity: warning}
        annotations: {summary: "In lane {{ $labels.lane }}, {{ $labels.certificate }} expires within 30 days."}
      - alert: CabineUnwatched
        expr: absent(cabine_link_up)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No API is being scraped, so the other rules cannot fire."}
