-- A row is a series of probabilities, with its calibration error over ten groups of equally many rows.
with merged as (
    select series, sum(columns('^(weight|positive_weight|score_sum|error)$'))
    from decile_sums
    group by series, decile
)

select
    series,
    sum(abs(positive_weight - score_sum)) / sum(weight) as adaptive_ece,
    sum(error) / sum(weight) as adaptive_ece_bound
from merged
group by series
