-- In DuckDB, from the folder that `cabine export` wrote. The first result is BCB's service levels by accounting date.
CREATE VIEW operations AS
SELECT operation_id, any_value(direction) AS direction, any_value(kind) AS kind, any_value(priority) AS priority,
       any_value(amount_cents) AS amount_cents, max(accounting_date) AS accounting_date,
       epoch_ms(max(accepted_at)) AS accepted, epoch_ms(max(coalesce(available_at, received_at))) AS available,
       epoch_ms(max(sent_at)) AS sent,
       epoch_ms(max(settled_at)) AS settled, epoch_ms(max(finished_at)) AS finished
FROM read_parquet('events/*/*.parquet', hive_partitioning = true, union_by_name = true, hive_types = {'accounting_date': DATE})
WHERE status = 'settled'
GROUP BY operation_id
-- What the previous cabine settled was never on `settled`.
HAVING NOT bool_or(event = 'imported_settled');

SELECT accounting_date, level, count(*) AS operations,
       quantile_disc(ms, 0.5) AS p50_ms, quantile_disc(ms, 0.95) AS p95_ms, quantile_disc(ms, 0.99) AS p99_ms
FROM (
    SELECT accounting_date,
           if(direction = 'outgoing', sent - accepted, NULL) AS payer_side,
           if(direction = 'incoming', sent - available, NULL) AS receiver_side,
           if(direction = 'outgoing', settled - sent, NULL) AS spi,
           if(direction = 'outgoing', finished - accepted, NULL) AS whole
    FROM operations WHERE priority = 'PAGPRI'
) UNPIVOT (ms FOR level IN (payer_side, receiver_side, spi, whole))
GROUP BY ALL ORDER BY ALL;

-- The second ties the events to the totals, and so shows that no file is missing. Both differences are zero.
SELECT accounting_date, direction, kind,
       coalesce(ours.operations, 0) - coalesce(totals.operations, 0) AS operations_difference,
       coalesce(ours.amount_cents, 0) - coalesce(totals.amount_cents, 0) AS cents_difference
FROM (
    SELECT accounting_date, direction, kind, count(*) AS operations, sum(amount_cents) AS amount_cents
    FROM operations GROUP BY ALL
) AS ours
FULL JOIN read_csv('totals.csv') AS totals USING (accounting_date, direction, kind)
ORDER BY ALL;
