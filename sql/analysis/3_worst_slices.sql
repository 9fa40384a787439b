-- A row is a slice that does worse than the whole input by more than chance explains, over all time.
-- A binary model with scores is judged by its AUC, any other classifier by its accuracy, and a detector by its mAP.
create or replace view worst_slices as

with judged_metrics as (
    select evaluation, model, max(metric) as metric, any_value(level) as level,
        bool_or(unit is not null or task = 'detection') as has_unit
    from metrics
    join (from runs union all by name select null::text as unit where false) using (evaluation, run_id)
    where period is null and slice_by = 'all' and value is not null
        and (metric = 'accuracy' or (metric = 'roc_auc' and task = 'binary') or metric = 'ap')
    group by evaluation, model
),

judged as not materialized (
    from metrics join judged_metrics using (evaluation, model, metric)
    where period is null and (metric <> 'ap' or average = 'macro')
),

weights as (
    select evaluation, model, slice_by, slice, sum(weight) as weight
    from confusion
    where period is null
    group by all
),

-- A slice's AUC is as precise as its number of positives and negatives allows; other metrics, as its support does.
sized as not materialized (
    select
        judged.*,
        if(metric = 'roc_auc', support * fn * tn / ((fn + tn) * (fn + tn)), support) as size,
        if(metric = 'ap', 1, coalesce(fn + tn, weights.weight) / support) as mean_weight
    from judged
    left join curves as origin
        on origin.threshold = 'infinity' and origin.period is null
        and (origin.evaluation, origin.model, origin.slice_by) = (judged.evaluation, judged.model, judged.slice_by)
        and origin.slice is not distinct from judged.slice
    left join weights
        on (weights.evaluation, weights.model, weights.slice_by) = (judged.evaluation, judged.model, judged.slice_by)
        and weights.slice is not distinct from judged.slice
    where value is not null
),

overall as (
    select
        evaluation,
        model,
        least(greatest(value, 1e-9), 1 - 1e-9) as overall,
        error_bound as overall_bound,
        normal_quantile(level) as z,
        greatest(
            ((ci_high - ci_low - 2 * error_bound) / (2 * z)) ^ 2,
            overall * (1 - overall) / (100 * support)
        ) as overall_variance
    from sized
    where slice_by = 'all' and ci_low is not null
),

-- If slices do not differ, each has the variance c / size, and the overall figure is their weighted mean.
-- That gives c. A slice is part of the whole, so it can differ from it less than an outsider could.
spread as (
    select
        *,
        size * mean_weight / sum(size * mean_weight) over slicing as part,
        overall_variance * sum(size * mean_weight) over slicing ^ 2 / sum(size * mean_weight ^ 2) over slicing as c,
        -- With a `unit`, slices of one size may differ in their units. Each then needs an interval of its own, and the
        -- larger of the two estimates counts, with a fifth added since both are rough.
        ((ci_high - ci_low - 2 * error_bound) / (2 * z)) ^ 2 as own_variance,
        if(has_unit, 1.2 * greatest(c / size, own_variance), c / size) * (1 - 2 * part) + overall_variance as variance,
        count(*) over (partition by evaluation, model) as slices
    from sized
    join overall using (evaluation, model)
    where slice_by <> 'all'
    window slicing as (partition by evaluation, model, slice_by)
),

-- A likelihood-ratio test on as many coin tosses as that variance is worth. Unlike a normal test, it stays sound
-- for slices of a few rows. Bonferroni's correction allows for the number of slices looked at.
tested as (
    select
        *,
        least(greatest(value + error_bound + overall_bound, 1e-9), overall) as at_best,
        overall * (1 - overall) / greatest(variance, 1e-30) as tosses,
        at_best * ln(at_best / overall) + (1 - at_best) * ln((1 - at_best) / (1 - overall)) as divergence,
        least(1, slices * normal_tail(sqrt(2 * tosses * greatest(divergence, 0)))) as p_value
    from spread
    where part < 1 - 1e-9 and (ci_low is not null or not has_unit)
)

select
    evaluation, run_id, model, slice_by, slice, metric, value, overall, overall - value as shortfall,
    ci_low, ci_high, p_value, support, slice_values
from tested
where p_value < 1 - level and at_best < overall
order by evaluation, shortfall desc, model, slice_by, slice;
