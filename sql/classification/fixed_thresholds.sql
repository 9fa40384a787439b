-- A row is a class within a view, with its counts at one of the thresholds that the spec lists.
-- They were counted as the rows were read, like the confusion matrix, so the two always agree.
with summed as (
    select
        view,
        class,
        request,
        target,
        sum(if(actual = class and reached >= rank, weight, 0)) as tp,
        sum(if(actual <> class and reached >= rank, weight, 0)) as fp,
        sum(if(actual = class and reached < rank, weight, 0)) as fn,
        sum(if(actual <> class and reached < rank, weight, 0)) as tn
    from counts, requests
    group by view, class, request, target
)

select
    *,
    'threshold' as point,
    0::double as error_bound,
    target as threshold,
    safe_divide(tp, tp + fn) as tpr,
    safe_divide(fp, fp + tn) as fpr,
    safe_divide(tp, tp + fp) as precision
from summed
