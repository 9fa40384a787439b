-- A row is one metric of one class within a view. Class -1 pools all the classes, for the micro average.
with counts as (
    from class_counts
    where $positive is null or class = $positive
    union all by name
    select view, -1 as class, sum(rows) as rows, sum(tp) as tp, sum(fp) as fp, sum(fn) as fn, sum(tn) as tn
    from class_counts
    where $positive is null
    group by view
),

rates as (
    select view, class, 'precision' as metric, tp as hit, fp as miss, tp_squares as hit_squares,
        fp_squares as miss_squares, 'no row is predicted positive' as if_undefined
    from counts
    union all
    select view, class, 'recall', tp, fn, tp_squares, fn_squares, 'no positive rows' from counts
    union all
    select view, class, 'specificity', tn, fp, tn_squares, fp_squares, 'no negative rows' from counts
    union all
    select view, class, 'f1', 2 * tp, fp + fn, null, null, 'no row is positive or predicted positive' from counts
),

scored as (
    select
        *,
        if(positive_rows = 0, 'no positive rows', 'no negative rows') as missing_side,
        if(class >= 0, $z * auc_standard_error + auc_bound, null) as auc_reach
    from counts
    left join series using (view, class)
),

metrics as (
    select
        view,
        class,
        metric,
        share(hit, hit + miss) as value,
        0::double as error_bound,
        wilson_limit(value, effective_size(hit, miss, hit_squares, miss_squares), -$z) as ci_low,
        wilson_limit(value, effective_size(hit, miss, hit_squares, miss_squares), $z) as ci_high,
        if_undefined
    from rates
    union all
    select view, class, 'roc_auc', auc, auc_bound, share(auc - auc_reach, 1), share(auc + auc_reach, 1), missing_side
    from scored
    union all
    select view, class, 'roc_auc_ovo', ovo, ovo_bound, null, null, missing_side from scored where class >= 0
    union all
    select view, class, 'average_precision', average_precision, average_precision_bound, null, null, missing_side
    from scored
    union all
    select view, class, 'ks', ks, ks_bound, null, null, missing_side from scored
    union all
    select view, class, 'log_loss', log_loss, log_loss_bound, null, null, null from scored
    union all
    select view, class, 'brier', brier, brier_bound, null, null, null from scored
    union all
    select view, class, 'ece', ece, ece_bound, null, null, null from scored
)

select metrics.*, name, rows, tp + fn as weight
from metrics
join counts using (view, class)
