-- A row is one number of one model: a metric of a class, or of an average over the classes where it is defined.
with totals as (
    select view, metric, sum(weight)::bigint as support, count(value) as defined, min(reason) as class_reason
    from class_metrics
    where class >= 0
    group by view, metric
),

numbers as (
    select view, nullif(class, -1) as class, if(class = -1, 'micro', null) as average, metric, value, reason,
        weight::bigint as support
    from class_metrics
    union all
    select
        view,
        null,
        average,
        metric,
        value,
        case
            when defined = 0 then class_reason
            when value is null then 'the classes where it is defined have no true boxes'
            else reason
        end,
        support
    from averages
    join totals using (view, metric)
)

select *, if(value is null, null, 0.0)::double as error_bound from numbers
