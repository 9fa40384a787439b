-- A row is a metric of one class within a view, from that class's counts against all the others.
-- A rate is hits over hits and misses. Wilson's interval applies where both are counts of independent rows.
with rates as (
    select view, class, 'precision' as metric, tp as hit, fp as miss, tp_squares as hit_squares,
        fp_squares as miss_squares, 'no row is predicted positive' as if_undefined
    from counts
    union all
    select view, class, 'recall', tp, fn, tp_squares, fn_squares, 'no positive rows' from counts
    union all
    select view, class, 'specificity', tn, fp, tn_squares, fp_squares, 'no negative rows' from counts
    union all
    select view, class, 'npv', tn, fn, tn_squares, fn_squares, 'no row is predicted negative' from counts
    union all
    select view, class, 'f1', 2 * tp, fp + fn, null, null, 'no row is positive or predicted positive' from counts
    union all
    select view, class, 'jaccard', tp, fp + fn, null, null, 'no row is positive or predicted positive' from counts
    union all
    select view, class, 'base_rate', tp + fn, tn + fp, tp_squares + fn_squares, tn_squares + fp_squares, null from counts
),

sized as (
    select *, safe_divide(hit, hit + miss) as value, effective_size(hit, miss, hit_squares, miss_squares) as size
    from rates
),

-- How many times as often the positives get a prediction as the negatives do.
ratios as (
    select view, class, 'lr_positive' as metric, safe_divide(tp, tp + fn) as of_positives,
        safe_divide(fp, fp + tn) as of_negatives, 'no false positives' as if_undefined
    from counts
    union all
    select view, class, 'lr_negative', safe_divide(fn, tp + fn), safe_divide(tn, fp + tn), 'no true negatives' from counts
)

select
    view,
    class,
    metric,
    value,
    0::double as error_bound,
    wilson_limit(value, size, -$z) as ci_low,
    wilson_limit(value, size, $z) as ci_high,
    if(value is null, if_undefined, null) as reason
from sized
union all
select
    view,
    class,
    metric,
    of_positives / nullif(of_negatives, 0),
    0,
    null,
    null,
    case when of_positives is null then 'no positive rows' when coalesce(of_negatives, 0) = 0 then if_undefined end
from ratios
