-- A row is one metric of one class within a view.
with scored as (
    select
        view,
        class,
        metric,
        value,
        error_bound,
        -- A micro average counts each row once for every class, which no interval here allows for.
        if(class >= 0, ci_low, null) as ci_low,
        if(class >= 0, ci_high, null) as ci_high,
        if(value is null, if(rows = 0, 'no positive rows', 'no negative rows'), null) as reason
    from counts
    cross join score_metric_names
    left join score_metrics using (view, class, metric)
    where class >= 0 or has_micro_average
)

select numbers.*, tp + fn as weight, rows::bigint as class_rows
from (from rates union all by name from scored) as numbers
join counts using (view, class)
