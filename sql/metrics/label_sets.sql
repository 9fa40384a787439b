-- A row is a view of a multilabel task, with the share of its rows whose classes are all predicted rightly.
with sums as (
    select
        view,
        sum(weight * predicted) as hit,
        sum(weight * (1 - predicted)) as miss,
        safe_divide(hit, hit + miss) as value,
        effective_size(hit, miss, sum(weight_squares * predicted), sum(weight_squares * (1 - predicted))) as size
    from confusion
    where class = $whole_set
    group by view
)

select view, 'accuracy' as metric, value, wilson_limit(value, size, -$z) as ci_low, wilson_limit(value, size, $z) as ci_high
from sums
