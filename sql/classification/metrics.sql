-- A row is one number of one model: a metric of a class, of an average over classes, or of the whole matrix.
with explained as (
    select
        numbers.* replace (coalesce(unavailable.reason, numbers.reason) as reason),
        unavailable.reason is null and value is not null as is_defined
    from (from numbers union all by name select *, 0 as error_bound, null::bigint as support from matrix_metrics) as numbers
    left join unavailable using (metric)
)

select
    view,
    nullif(class, -1) as class,
    if(class = -1, 'micro', average) as average,
    metric,
    if(is_defined, columns('^(value|error_bound|ci_low|ci_high)$'), null),
    reason,
    coalesce(support, if($is_multiclass and explained.class >= 0, class_rows, all_rows))::bigint as support
from explained
join (select distinct view, all_rows from class_counts) using (view)
