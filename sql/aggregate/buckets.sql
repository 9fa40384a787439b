-- A row is one model's coarse score bin within a cell and a bucket, for the jackknife of a paired test.
-- A table's rows have no fixed order to deal them by. So those that share their bins under all the models stay
-- together, and a hash of those bins chooses their bucket.
with alike as (
    select $cell, $bins, count(*) as row_count, sum(weight) as weight, sum(weight * weight) as weight_squares
    from scored_rows
    group by all
),

-- Squaring modulo a prime mixes well enough, and needs no function that engines spell differently.
hashed as (select *, ($weighted_sum_of_bins) % 2147483647 as hash from alike),
squared as (select *, (hash * hash + 1234567891) % 2147483647 as square from hashed)

select
    $cell,
    model,
    $bin_of_model as bin,
    square * square % 2147483647 % $buckets as bucket,
    sum(row_count)::bigint as row_count,
    sum(weight) as weight,
    sum(weight_squares) as weight_squares,
    sum(sqrt(weight_squares)) as spread
from squared
cross join ($models) as models
group by all
