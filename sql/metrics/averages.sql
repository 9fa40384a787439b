-- A row is the macro or the weighted average of a metric within a view, over the classes where it is defined.
with summed as (
    select
        view,
        metric,
        avg(value) as macro,
        avg(error_bound) filter (value is not null) as macro_bound,
        nullif(sum(weight) filter (value is not null), 0) as defined_weight,
        sum(weight * value) / defined_weight as weighted,
        sum(weight * error_bound) filter (value is not null) / defined_weight as weighted_bound
    from class_metrics
    where class >= 0
    group by view, metric
),

left_out as (
    select view, metric, classes_left_out(list(name order by class)) as reason
    from class_metrics
    join classes using (class)
    where value is null
    group by view, metric
),

averages as (
    select view, metric, 'macro' as average, macro as value, macro_bound as error_bound from summed
    union all
    select view, metric, 'weighted', weighted, weighted_bound from summed
)

from averages
left join left_out using (view, metric)
