-- A row is a requested point of a series: a threshold, and the exact counts where score >= threshold.
-- It may have several candidates: one from each range of its scores, and the curve's origin.
with candidates as (
    from best_points
    union all by name
    select
        series,
        request,
        if(
            slack(point, target, 0, 0, all_positive, all_negative) >= 0,
            merit(point, fp_cost, fn_cost, 0, 0, all_positive, all_negative),
            null
        ) as merit,
        'infinity'::double as threshold,
        0 as tp,
        0 as fp
    from ranking, requests
),

merged as (
    select
        series,
        request,
        unnest(
            arg_max({'merit': merit, 'threshold': threshold, 'tp': tp, 'fp': fp}, (merit, preference(point, threshold)))
                filter (merit is not null)
        ),
        max(reach) as reach,
        sum(area) as area,
        sum(area_error) as area_error
    from candidates
    join requests using (request)
    group by series, request
),

valued as (
    select
        *,
        -- As in scikit-learn, a partial area is scaled so that chance gives 0.5 and perfection 1 (McClish).
        2 * target - target * target as full_range,
        coalesce(0.5 + (area - target * target / 2) / full_range, if(point = 'cost', -merit, merit)) as value,
        -- About how many rows lie in the tail that sets the threshold. Resampling says little of fewer than ten.
        case
            when point in ('fpr', 'partial_auc') then target * negative_rows
            when point = 'precision' then (1 - target) * tp / all_positive * positive_rows
            when point = 'recall' then least(target, 1 - target) * positive_rows
        end as tail_rows
    from merged
    join requests using (request)
    join (select series, all_positive, all_negative, positive_rows, negative_rows from ranking) using (series)
)

select
    series,
    request,
    point,
    target,
    if($are_replicates and tail_rows < 10, null, value) as value,
    if(value is null, null, coalesce(area_error / full_range, greatest(reach - merit, 0))) as error_bound,
    threshold,
    tp,
    fp,
    if(tp is null, null, greatest(all_positive - tp, 0)) as fn,
    if(tp is null, null, greatest(all_negative - fp, 0)) as tn,
    safe_divide(tp, all_positive) as tpr,
    safe_divide(fp, all_negative) as fpr,
    safe_divide(tp, tp + fp) as precision,
    case
        when value is not null then null
        when all_positive = 0 then 'no positive rows'
        when all_negative = 0 then 'no negative rows'
        when reach is not null then 'no stored threshold reaches this precision'
        else 'no threshold reaches this precision'
    end as reason
from valued
