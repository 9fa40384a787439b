-- A row is a metric over the slices of one entry of `by`, such as the folds of a cross-validation.
create or replace view slice_spreads as
select
    evaluation, run_id, model, period, periods, slice_by, class, average, metric,
    count(*) as slices,
    avg(value) as mean,
    stddev_samp(value) as standard_deviation,
    min(value) as lowest,
    max(value) as highest,
    avg(error_bound) as error_bound
from metrics
where slice_by <> 'all' and value is not null
group by all;
