-- A row is one metric of a view's whole confusion matrix.
with shares as (
    -- Shares rather than counts, whose products would overflow.
    select
        *,
        (tp + fn) / all_weight as actual,
        (tp + fp) / all_weight as predicted,
        (tn + fp) / all_weight as not_actual,
        (tn + fn) / all_weight as not_predicted
    from class_counts
),

sums as (
    select
        view,
        sum(tp) as hit,
        sum(fn) as miss,
        safe_divide(hit, hit + miss) as accuracy,
        effective_size(hit, miss, sum(tp_squares), sum(fn_squares)) as size,
        avg(safe_divide(tp, tp + fn)) as balanced_accuracy,
        classes_left_out(list(name order by class) filter (rows = 0)) as absent,
        sum((tp * tn - fp * fn) / all_weight / all_weight) as covariance,
        sum(actual * not_actual) as actual_variance,
        sum(predicted * not_predicted) as predicted_variance,
        sum(actual * not_predicted) as chance_disagreement
    from shares
    group by view
)

select
    view,
    'accuracy' as metric,
    accuracy as value,
    wilson_limit(accuracy, size, -$z) as ci_low,
    wilson_limit(accuracy, size, $z) as ci_high,
    null as reason
from sums
union all
select view, 'balanced_accuracy', balanced_accuracy, null, null, absent from sums
union all
select
    view,
    'mcc',
    covariance / nullif(sqrt(actual_variance * predicted_variance), 0),
    null,
    null,
    case
        when actual_variance = 0 then 'all rows have the same class'
        when predicted_variance = 0 then 'all rows are predicted as the same class'
    end
from sums
union all
select
    view,
    'kappa',
    covariance / nullif(chance_disagreement, 0),
    null,
    null,
    if(chance_disagreement = 0, 'all rows have, and are predicted as, the same class', null)
from sums
