-- A row is a metric of one class within a view, from that class's counts against all the others.
-- Each is hits over hits and misses. Wilson's interval applies where both are counts of independent rows.
with rates as (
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

sized as (
    select *, safe_divide(hit, hit + miss) as value, effective_size(hit, miss, hit_squares, miss_squares) as size
    from rates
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
