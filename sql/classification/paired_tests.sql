-- A row is a model's metric within a view, tested against the baseline's on the same rows.
-- The input has the moments of d, each row's difference between the two: in placement for AUC, in being right
-- for accuracy (class -1).
with sides as (
    select *, weighted_d / weight as mean
    from moments
    where rows > 0
),

-- DeLong's test, with each class of rows giving its part of the variance.
auc as (
    select
        view,
        model,
        class,
        'roc_auc' as metric,
        sqrt(sum(placement_variance(mean, squares, squares_d, squares_d2, weight, rows))) as standard_error
    from sides
    where class >= 0
    group by view, model, class
    having count(*) = 2 and min(rows) > 1
),

-- McNemar's test. Unweighted, it is exact up to a thousand disagreements and corrected for continuity beyond.
accuracy as (
    select
        view,
        model,
        null as class,
        'accuracy' as metric,
        sqrt(greatest(squares_d2 - 2 * mean * squares_d + mean * mean * squares, 0)) / weight as standard_error,
        case
            when squares_d2 = 0 then 1
            when $weighted then 2 * normal_tail(abs(weighted_d) / sqrt(squares_d2))
            when squares_d2 <= 1000 then sign_test(least((squares_d2 - abs(weighted_d)) / 2, 500), squares_d2)
            else 2 * normal_tail(greatest(abs(weighted_d) - 1, 0) / sqrt(squares_d2))
        end as p_value
    from sides
    where class < 0
)

from auc
union all by name
from accuracy
