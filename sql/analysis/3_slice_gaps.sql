-- A row is the largest difference in one rate between two slices of an entry of `by`, as a fairness review asks.
create or replace view slice_gaps as

with counts as (
    select
        evaluation, run_id, model, period, periods, slice_by, slice, class,
        max(value) filter (metric = 'recall') as recall,
        1 - max(value) filter (metric = 'specificity') as false_positive_rate,
        max(value) filter (metric = 'base_rate') as base_rate,
        -- A rate is null where none of the slice's rows are of its kind, or where the model has no threshold.
        if(
            coalesce(recall, false_positive_rate) is null,
            null,
            coalesce(recall, 0) * base_rate + coalesce(false_positive_rate, 0) * (1 - base_rate)
        ) as flag_rate
    from metrics
    where slice_by <> 'all' and class is not null and metric in ('recall', 'specificity', 'base_rate')
    group by evaluation, run_id, model, period, periods, slice_by, slice, class
)

select
    evaluation, run_id, model, period, periods, slice_by, class, rate,
    max(value) - min(value) as gap,
    min(value) / nullif(max(value), 0) as ratio,
    min(value) as lowest,
    first(slice order by value, slice) as lowest_slice,
    max(value) as highest,
    first(slice order by value desc, slice) as highest_slice
from counts
unpivot (value for rate in (recall, false_positive_rate, flag_rate))
group by evaluation, run_id, model, period, periods, slice_by, class, rate;
