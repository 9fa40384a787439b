-- A row is one number of one model: a metric of a class, or of an average over the classes where it is defined.
with summed as (
    select
        view,
        metric,
        avg(value order by class) as macro,
        sum(support * value order by class) / nullif(sum(support) filter (value is not null), 0) as weighted,
        sum(support)::bigint as support,
        if(count(value) = 0, min(reason), classes_left_out(list(name order by class) filter (value is null))) as reason
    from class_metrics
    where class >= 0
    group by view, metric
),

numbers as (
    select view, nullif(class, -1) as class, if(class = -1, 'micro', null) as average, metric, value, reason, support
    from class_metrics
    union all
    select view, null, 'macro', metric, macro, reason, support from summed
    union all
    select view, null, 'weighted', metric, weighted,
        if(weighted is null and macro is not null, 'the classes where it is defined have no true boxes', reason), support
    from summed
)

select *, if(value is null, null, 0.0)::double as error_bound from numbers
