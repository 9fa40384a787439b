-- A row is a metric of a model minus the baseline's on other rows, with an interval and a p-value if both have an
-- interval. The two combine as Newcombe's do, which for AUCs is DeLong's unpaired test. The error bounds come on top.
with sides as (
    select
        *,
        error_bound - error_bound_right as own_bound,
        greatest(value - ci_low - own_bound, 0) as own_below,
        greatest(ci_high - value - own_bound, 0) as own_above,
        greatest(value_right - ci_low_right - error_bound_right, 0) as their_below,
        greatest(ci_high_right - value_right - error_bound_right, 0) as their_above,
        ci_low is not null and ci_low_right is not null as is_tested
    from differences
),

reaches as (
    select
        position,
        difference,
        error_bound,
        if(is_tested, sqrt(own_below ^ 2 + their_above ^ 2), null) as below,
        if(is_tested, sqrt(own_above ^ 2 + their_below ^ 2), null) as above
    from sides
)

select
    difference - below - error_bound as ci_low,
    difference + above + error_bound as ci_high,
    2 * normal_tail($z * greatest(abs(difference) - error_bound, 0) / nullif(if(difference > 0, below, above), 0))
        as p_value
from reaches
order by position
