-- A row is a model's series, with the standard error of its AUC minus the baseline's (DeLong).
-- The input has, for the positives and for the negatives, the moments of d: a row's difference in placement.
select
    model,
    series,
    sqrt(sum(placement_variance(weighted_d / weight, squares, squares_d, squares_d2, weight, rows))) as standard_error,
    null::integer as degrees_of_freedom
from moments
group by model, series
having min(rows) > 1
