-- A row is a class within a view, judged against all the other classes. A view is a slice over a span of time.
with as_actual as (
    select
        view,
        actual as class,
        sum(count) as rows,
        sum(if(actual = predicted, weight, 0)) as tp,
        sum(if(actual = predicted, weight_squares, 0)) as tp_squares,
        sum(if(actual <> predicted, weight, 0)) as fn,
        sum(if(actual <> predicted, weight_squares, 0)) as fn_squares
    from confusion
    group by view, actual
),

as_predicted as (
    select view, predicted as class, sum(count) as fp_rows, sum(weight) as fp, sum(weight_squares) as fp_squares
    from confusion
    where actual <> predicted
    group by view, predicted
),

totals as (
    select view, sum(count)::bigint as all_rows, sum(weight) as all_weight, sum(weight_squares) as all_squares
    from confusion
    group by view
),

filled as (
    select view, class, name, all_rows, all_weight, all_squares, coalesce(columns('^(rows|tp|fn|fp)'), 0)
    from totals
    cross join classes
    left join as_actual using (view, class)
    left join as_predicted using (view, class)
)

select
    *,
    -- Whole numbers decide whether there are any, since a difference of weights may be left with rounding.
    if(all_rows > rows + fp_rows, greatest(all_weight - tp - fn - fp, 0), 0) as tn,
    if(tn > 0, greatest(all_squares - tp_squares - fn_squares - fp_squares, 0), 0) as tn_squares
from filled
