-- A row is a series, with the best that these of its bins offer for one requested point.
-- `reach` is the most that a threshold inside a bin could offer. The bins come from the highest scores down,
-- and `arg_max` keeps the first of equals, so among equally good thresholds the highest is chosen.
with merits as (
    select
        series,
        score_min,
        tp,
        fp,
        merit($point, $target, $fp_cost, $fn_cost, tp, fp, all_positive, all_negative) as merit,
        merit($point, $target, $fp_cost, $fn_cost, tp, fp_above, all_positive, all_negative) as reach,
        is_mixed
    from ranked
    -- A threshold that admits no further positives is never better than the one above it.
    where positives > 0
)

select
    series,
    $request::integer as request,
    max(merit) as merit,
    arg_max(score_min, merit) as threshold,
    arg_max(tp, merit) as tp,
    arg_max(fp, merit) as fp,
    max(reach) filter (is_mixed) as reach
from merits
where reach is not null or merit is not null
group by series
