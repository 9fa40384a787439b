-- A row is the counts of one class in one view or, for class -1, of all classes: the micro average.
with true_boxes as (
    select view, actual as class, sum(weight) as boxes, sum(weight) filter (actual = predicted) as correct
    from confusion
    group by view, actual
),

detections as (
    select view, predicted as class, sum(weight) as detections
    from confusion
    group by view, predicted
),

by_class as (
    select view, class, coalesce(correct, 0) as tp, coalesce(detections, 0) - tp as fp, coalesce(boxes, 0) - tp as fn
    from views
    cross join classes
    left join true_boxes using (view, class)
    left join detections using (view, class)
)

-- Detection has no true negatives, and the sums of squares serve only for Wilson's intervals.
select
    view,
    class,
    columns('^(tp|fp|fn)$')::double,
    null::double as tn,
    null::double as tp_squares,
    null::double as fp_squares,
    null::double as fn_squares,
    null::double as tn_squares
from (from by_class union all select view, -1, sum(tp), sum(fp), sum(fn) from by_class group by view)
