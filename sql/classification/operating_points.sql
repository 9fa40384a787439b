-- A row is one requested point of one series: a threshold, and the exact counts where score >= threshold.
with points as (
    from curve_points('ranked')
),

-- Among equally good thresholds, the highest is chosen.
best as (
    select series, request, unnest(max({
        'merit': merit(point, target, fp_cost, fn_cost, tp, fp, tp + fn, fp + tn),
        'threshold': threshold
    }) filter (merit(point, target, fp_cost, fn_cost, tp, fp, tp + fn, fp + tn) is not null))
    from points, requests
    group by series, request
),

possible as (
    select series, request, max(merit(point, target, fp_cost, fn_cost, tp, fp_above, all_positive, all_negative)) as reach
    from ranked, requests
    where is_mixed
    group by series, request
),

-- Bins are cut at each requested threshold, so the lowest score above it gives the same counts.
fixed as (
    select series, request, min(threshold) as threshold
    from points, requests
    where point = 'threshold' and threshold >= cut
    group by series, request
),

areas as (
    select series, request, 0.5 + sum(term) - any_value(target * target / 2 / full_range) as area, sum(doubt) as doubt
    from partial_auc_terms('ranked', 'requests')
    group by series, request
)

select
    best.series,
    best.request,
    point,
    target,
    best.merit,
    coalesce(area, if(point = 'cost', -best.merit, best.merit)) as value,
    case
        when point = 'threshold' then 0
        when value is not null then coalesce(areas.doubt, greatest(reach - best.merit, 0))
    end as error_bound,
    if(point = 'threshold', target, points.threshold) as threshold,
    points.* exclude (series, threshold),
    case
        when value is not null or point = 'threshold' then null
        when positive_rows = 0 then 'no positive rows'
        when negative_rows = 0 then 'no negative rows'
        when reach is not null then 'no stored threshold reaches this precision'
        else 'no threshold reaches this precision'
    end as reason
from best
join requests using (request)
join summary using (series)
left join possible using (series, request)
left join fixed using (series, request)
left join areas using (series, request)
left join points on points.series = best.series and points.threshold = coalesce(fixed.threshold, best.threshold)
order by best.series, best.request
