-- A row is a metric of a model minus the baseline's, with an interval and a p-value where there is a paired test.
-- Both allow for the error bound: a difference that binning could explain is not significant.
select
    position,
    difference,
    error_bound,
    difference - error_bound - $z * nullif(standard_error, 0) as ci_low,
    difference + error_bound + $z * nullif(standard_error, 0) as ci_high,
    case
        when difference is null or standard_error is null then null
        when tested is not null then tested
        when abs(difference) <= error_bound + 1e-12 then 1
        when standard_error = 0 then null
        else 2 * normal_tail((abs(difference) - error_bound) / standard_error)
    end as p_value
from differences
order by position
