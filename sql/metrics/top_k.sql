-- A row is a view and a k, with the share of its rows whose true class is among the k with the highest scores.
-- The input counts rows by how many of the spec's k's they have `missed`.
with sums as (
    select
        view,
        k,
        sum(if(missed <= smaller_ks, weight, 0)) as hit,
        sum(if(missed > smaller_ks, weight, 0)) as miss,
        safe_divide(hit, hit + miss) as value,
        effective_size(
            hit, miss, sum(if(missed <= smaller_ks, weight_squares, 0)), sum(if(missed > smaller_ks, weight_squares, 0))
        ) as size
    from top_k, (select unnest($ks) as k, generate_subscripts($ks, 1) - 1 as smaller_ks)
    group by view, k
)

select
    view,
    'accuracy_at_' || k as metric,
    value,
    0::double as error_bound,
    wilson_limit(value, size, -$z) as ci_low,
    wilson_limit(value, size, $z) as ci_high
from sums
