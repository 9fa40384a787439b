-- A row is the threshold with the highest F1 for one class or, where the class is null, with the highest mean F1.
with scored as (
    select
        *,
        safe_divide(2 * tp, 2 * tp + fp + fn) as value,
        safe_divide(tp, tp + fn) as tpr,
        safe_divide(tp, tp + fp) as precision
    from curves
),

-- Every class has a point at each step of the grid. All three are macro averages, which no one set of counts gives.
means as (
    select threshold, avg(columns('^(value|tpr|precision)$') order by class)
    from scored
    where is_on_grid
    group by threshold
)

select
    class,
    'best_f1' as point,
    value,
    0.0::double as error_bound,
    if(tpr > 0, threshold, null) as threshold,
    if(tpr > 0, null, 'no detection is right at any threshold') as reason,
    tp,
    fp,
    fn,
    tpr,
    precision
from (from scored union all by name from means) as points
qualify row_number() over (partition by class order by points.value desc, points.threshold desc) = 1
order by class
