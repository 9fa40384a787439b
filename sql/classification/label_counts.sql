-- A row is a class of a multilabel task within a view, as class_counts.sql has it for other tasks.
-- In the input, `actual` and `predicted` are 1 where a row has the class, and 0 where it has not.
select
    view,
    class,
    name,
    sum(count)::bigint as all_rows,
    sum(count * actual) as rows,
    sum(weight * actual * predicted) as tp,
    sum(weight * actual * (1 - predicted)) as fn,
    sum(weight * (1 - actual) * predicted) as fp,
    sum(weight * (1 - actual) * (1 - predicted)) as tn,
    sum(weight_squares * actual * predicted) as tp_squares,
    sum(weight_squares * actual * (1 - predicted)) as fn_squares,
    sum(weight_squares * (1 - actual) * predicted) as fp_squares,
    sum(weight_squares * (1 - actual) * (1 - predicted)) as tn_squares
from confusion
join classes using (class)
group by view, class, name
