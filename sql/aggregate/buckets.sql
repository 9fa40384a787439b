-- A row is one score column's coarse bin within a cell and a bucket, for intervals from resampling.
-- A table's rows have no fixed order to deal them by. So those that share their bins in all the columns stay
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
    score_column,
    $bin_of_column as bin,
    square * square % 2147483647 % $buckets as bucket,
    sum(row_count)::bigint as row_count,
    sum(weight) as weight,
    sum(weight_squares) as weight_squares,
    sum(sqrt(weight_squares)) as spread
from squared
cross join ($score_columns) as score_columns
group by all
