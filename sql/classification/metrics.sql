-- A row is one number of one model: a metric of a class, of an average over classes, or of the whole matrix.
with per_class as (
    select *, if(value is null, null, weight) as defined_weight
    from class_metrics
    where $multiclass and class >= 0
),

left_out as (
    select view, metric, classes_left_out(list(name order by class)) as reason
    from per_class
    where value is null and metric not in (select metric from unavailable)
    group by view, metric
),

-- A pair of classes weighs as much as both together. Summed over a class's pairs, its own half of that weight
-- goes with its one-vs-one AUC, and the other classes' half with its AUC against the rest.
weighted_pairs as (
    select
        view,
        count(ovo) - 1 as others,
        2 * others * sum(positive_weight) as total,
        (others * sum(positive_weight * ovo) + sum(negative_weight * auc)) / total as value,
        (others * sum(positive_weight * ovo_bound) + sum(negative_weight * auc_bound) filter (auc is not null)) / total
            as error_bound
    from series
    where class >= 0
    group by view
),

averages as (
    select view, metric, 'macro' as average, avg(value) as value,
        avg(error_bound) filter (value is not null) as error_bound
    from per_class
    group by view, metric
    union all
    select view, metric, 'weighted', sum(defined_weight * value) / nullif(sum(defined_weight), 0),
        sum(defined_weight * error_bound) / nullif(sum(defined_weight), 0)
    from per_class
    where metric <> 'roc_auc_ovo'
    group by view, metric
    union all
    select view, 'roc_auc_ovo', 'weighted', value, error_bound
    from (select distinct view from per_class)
    left join weighted_pairs using (view)
),

-- As in scikit-learn, the Brier score of two classes is halved, to agree with the binary one.
whole_losses as (
    select
        view,
        sum(positive_log_loss) as log_loss,
        sum(log_loss_bound) as log_loss_bound,
        sum(brier) / if(count(*) = 2, 2, 1) as brier,
        sum(brier_bound) as brier_bound,
        if(abs(sum(mean_score) - 1) > 0.01, 'misleading, since the scores of a row do not sum to 1', null) as caution
    from per_class
    left join series using (view, class)
    where metric = 'brier'
    group by view
),

numbers as (
    select
        view,
        nullif(class, -1) as class,
        if(class = -1, 'micro', null) as average,
        metric,
        value,
        error_bound,
        ci_low,
        ci_high,
        if(value is null, if_undefined, null) as reason,
        if($multiclass and class >= 0, rows, null) as class_rows
    from class_metrics
    union all by name
    select *
    from averages
    left join left_out using (view, metric)
    union all by name
    select *, 0 as error_bound from matrix_metrics
    union all by name
    select view, 'log_loss' as metric, log_loss as value, log_loss_bound as error_bound, caution as reason
    from whole_losses
    union all by name
    select view, 'brier' as metric, brier as value, brier_bound as error_bound from whole_losses
)

select
    view,
    class,
    average,
    metric,
    if(unavailable.reason is null, numbers.value, null) as value,
    if(unavailable.reason is null and numbers.value is not null, error_bound, null) as error_bound,
    if(unavailable.reason is null, ci_low, null) as ci_low,
    if(unavailable.reason is null, ci_high, null) as ci_high,
    coalesce(unavailable.reason, numbers.reason) as reason,
    coalesce(class_rows, all_rows)::bigint as support
from numbers
join (select distinct view, all_rows from class_counts) using (view)
left join unavailable using (metric)
