-- A row is a number, with an interval from its standard error. The error bound comes on top.
-- A number near a limit varies less towards it. So the interval is even on a scale without limits: the logit between two
-- of them, and the logarithm above one.
with distances as (
    select
        *,
        value - lowest as above,
        if(highest = 'infinity', null, highest - value) as below,
        student_quantile($z, degrees_of_freedom) * standard_error as reach
    from numbers
    where standard_error > 0 and value - lowest > 1e-12 and highest - value > 1e-12
),

scaled as (
    select *, above / coalesce(below, 1) as odds, exp(least(reach * (1 / above + coalesce(1 / below, 0)), 300)) as factor
    from distances
)

select
    position,
    greatest(
        if(bias > 0, value - reach - bias * standard_error, lowest + coalesce((above + below) / (1 + factor / odds), odds / factor))
            - error_bound,
        lowest
    ) as ci_low,
    least(lowest + coalesce((above + below) / (1 + 1 / factor / odds), odds * factor) + error_bound, highest) as ci_high
from scaled
