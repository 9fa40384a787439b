-- A row is a metric of a model minus the baseline's, with an interval and a p-value where there is a paired test.
-- Both allow for the error bound: a difference that binning could explain is not significant.
with measured as (
    select
        *,
        nullif(standard_error, 0) * coalesce(student_quantile($z, degrees_of_freedom), $z) + error_bound as reach,
        (abs(difference) - error_bound) / standard_error as statistic
    from differences
)

select
    position,
    difference - reach as ci_low,
    difference + reach as ci_high,
    case
        when difference is null or standard_error is null then null
        when p_value is not null then p_value
        when abs(difference) <= error_bound + 1e-12 then 1
        when standard_error = 0 then null
        when degrees_of_freedom is not null then 2 * student_tail(statistic, degrees_of_freedom)
        else 2 * normal_tail(statistic)
    end as p_value
from measured
order by position
