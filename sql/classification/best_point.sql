-- A row is a series, with the best that these of its bins offer for one requested point.
-- `reach` is the most that a threshold inside a bin could offer.
with slacks as (
    select
        *,
        slack($point, $target, tp, fp, all_positive, all_negative) as slack_below,
        slack($point, $target, tp_above, fp_above, all_positive, all_negative) as slack_above,
        slack($point, $target, tp, fp_above, all_positive, all_negative) as slack_at_best,
        -- A replicate's bins are coarse, so its curve is taken to be straight up to where the constraint cuts it.
        $interpolates and is_mixed and slack_above * slack_below < 0 and tp_above + fp_above > 0 as is_cut,
        slack_below / (slack_below - slack_above) as part_below
    from ranked
    -- A threshold that admits no further positives is never better than the one above it.
    where positives > 0 or $point in ('flag_rate', 'top')
),

merits as (
    select
        series,
        score_min,
        tp,
        fp,
        greatest(
            if(slack_below >= 0, merit($point, $fp_cost, $fn_cost, tp, fp, all_positive, all_negative), null),
            if(is_cut, merit(
                $point, $fp_cost, $fn_cost,
                tp - part_below * positive_weight, fp - part_below * negative_weight, all_positive, all_negative
            ), null)
        ) as merit,
        if(
            is_mixed and greatest(slack_above, slack_at_best) >= 0,
            merit($point, $fp_cost, $fn_cost, tp, fp_above, all_positive, all_negative),
            null
        ) as reach
    from slacks
)

select
    series,
    $request::integer as request,
    unnest(
        arg_max({'merit': merit, 'threshold': score_min, 'tp': tp, 'fp': fp}, (merit, preference($point, score_min)))
            filter (merit is not null)
    ),
    max(reach) as reach
from merits
where reach is not null or merit is not null
group by series
