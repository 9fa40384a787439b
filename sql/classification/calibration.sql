-- A row is a tenth of the range from 0 to 1 within a series.
with tenths as (
    select series, tenth, sum(count)::bigint as count, sum(columns('^(weight|positive_weight|score_sum)$'))
    from losses
    group by series, tenth
)

select
    series,
    tenth / 10 as score_low,
    (tenth + 1) / 10 as score_high,
    count,
    weight,
    score_sum / weight as mean_score,
    positive_weight / weight as positive_rate
from tenths
