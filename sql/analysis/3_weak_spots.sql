-- A row is a slice that does worse than the whole input by more than chance explains, over all time.
-- A binary model with scores is judged by its AUC, and any other classifier by its accuracy.
create or replace view worst_slices as

with judged as (
    select metrics.*, level
    from metrics
    join runs using (evaluation, run_id)
    where period is null and metric in ('roc_auc', 'accuracy') and (task = 'binary' or metric = 'accuracy')
    qualify metric = max(metric) filter (value is not null) over (partition by evaluation, model)
),

-- A slice's AUC is as precise as its number of positives and negatives allows; its accuracy, as its rows do.
sized as (
    select
        judged.*,
        if(metric = 'roc_auc', support * fn * tn / ((fn + tn) * (fn + tn)), support) as size
    from judged
    left join curves as origin
        on origin.threshold = 'infinity' and origin.period is null
        and (origin.evaluation, origin.model, origin.slice_by) = (judged.evaluation, judged.model, judged.slice_by)
        and origin.slice is not distinct from judged.slice
    where value is not null
),

-- The interval's width says how many coin tosses the overall figure is worth.
overall as (
    select
        evaluation,
        model,
        least(greatest(value, 1e-9), 1 - 1e-9) as overall,
        error_bound as overall_bound,
        size as overall_size,
        (ci_high - ci_low - 2 * error_bound) / (2 * normal_quantile(level)) as standard_error,
        least(overall * (1 - overall) / (standard_error * standard_error), 100 * support) as overall_tosses
    from sized
    where slice_by = 'all' and ci_low is not null
),

-- A likelihood-ratio test, which unlike a normal one stays sound for slices of a few rows.
tested as (
    select
        *,
        least(greatest(value + error_bound + overall_bound, 1e-9), overall) as at_best,
        -- A slice is part of the whole, so it can differ from it less than an outsider could.
        overall_tosses * size / greatest(overall_size - size, 1e-9) as tosses,
        at_best * ln(at_best / overall) + (1 - at_best) * ln((1 - at_best) / (1 - overall)) as divergence,
        -- Bonferroni's correction for the number of slices looked at.
        least(1, count(*) over (partition by evaluation, model) * normal_tail(sqrt(2 * tosses * greatest(divergence, 0))))
            as p_value
    from sized
    join overall using (evaluation, model)
    where slice_by <> 'all'
)

select
    evaluation, run_id, model, slice_by, slice, metric, value, overall, overall - value as shortfall,
    ci_low, ci_high, p_value, support, slice_values
from tested
where p_value < 1 - level and at_best < overall
order by evaluation, shortfall desc, model, slice_by, slice;

-- A row is a true class with a class that it was taken for, over the whole input.
create or replace view confused_pairs as
select
    evaluation, run_id, model, actual, predicted, count, weight,
    weight / sum(weight) over (partition by evaluation, model, actual) as share_of_actual
from confusion
where slice_by = 'all' and period is null
qualify actual <> predicted
order by evaluation, model, weight desc, actual, predicted;
