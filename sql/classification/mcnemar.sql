-- A row is a model within a view, with McNemar's test of its accuracy against the baseline's.
-- Unweighted, it is exact up to a thousand disagreements, and corrected for continuity beyond.
with gains as (
    select *, (predicted = actual)::int - (baseline = actual)::int as d
    from pairs
),

moments as (
    select
        model,
        view,
        sum(weight) as total,
        sum(weight_squares) as squares,
        sum(weight * d) as weighted_d,
        sum(weight_squares * d) as squares_d,
        sum(weight_squares * d * d) as squares_d2,
        weighted_d / total as mean
    from gains
    group by model, view
)

select
    model,
    view,
    'accuracy' as metric,
    sqrt(greatest(squares_d2 - 2 * mean * squares_d + mean * mean * squares, 0)) / total as standard_error,
    case
        when squares_d2 = 0 then 1
        when $is_weighted then 2 * normal_tail(abs(weighted_d) / sqrt(squares_d2))
        when squares_d2 <= 1000 then sign_test(least((squares_d2 - abs(weighted_d)) / 2, 500), squares_d2)
        else 2 * normal_tail(greatest(abs(weighted_d) - 1, 0) / sqrt(squares_d2))
    end as p_value
from moments
