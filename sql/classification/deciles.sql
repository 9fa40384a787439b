-- A row is a tenth of a series' rows, from the highest scores down. Equal scores stay together.
with merged as (
    select
        series,
        decile,
        min(score_low) as score_low,
        max(score_high) as score_high,
        sum(count)::bigint as count,
        sum(columns('^(weight|positive_weight|score_sum)$'))
    from decile_sums
    group by series, decile
)

select
    * exclude (positive_weight, score_sum),
    if($are_probabilities, score_sum / weight, null) as mean_score,
    positive_weight / weight as positive_rate,
    positive_rate * sum(weight) over whole / nullif(sum(positive_weight) over whole, 0) as lift,
    safe_divide(sum(positive_weight) over (whole order by decile), sum(positive_weight) over whole) as cumulative_gain
from merged
window whole as (partition by series)
