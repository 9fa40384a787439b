-- A row is a point of a series' curves. A long curve keeps one point for each stretch of its way.
with marked as (
    select
        *,
        greatest(all_positive, 1e-300) as p,
        greatest(all_negative, 1e-300) as n,
        floor($resolution * (tp / p + fp / n)) > floor($resolution * (tp_above / p + fp_above / n)) as moves_roc,
        -- Precision cannot change by more than the number of predicted positives does.
        floor($resolution / 4 * ln(tp + fp)) > floor($resolution / 4 * ln(tp_above + fp_above + 1e-300)) as moves_precision,
        tp / p + fp / n > (all_positive > 0)::int + (all_negative > 0)::int - 1e-12 as is_last
    from ranked
),

kept as (
    from marked
    where is_whole or moves_roc or moves_precision or is_last
)

from curve_points('kept')
where $has_origin or threshold < 'infinity'
