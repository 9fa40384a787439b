-- A row is a score bin within a cell: the rows that share a slice, a period and a true label.
-- This is the definition of a tally. evalcore computes the same counts from the scores' bits, which is quicker.
with distances as (
    -- How far a score is from 0 or 1, whichever is nearer. The bins are finest there.
    select
        *,
        score < 0 or (score > 0.5 and score < 1) as counts_down,
        if(score < 0, -score, if(counts_down, 1 - score, score)) as distance
    from scored_rows
),

-- Each doubling of the distance has 2 ^ $bits bins of equal width. `log2` may round up to a whole number.
widths as (
    select *, floor(log2(nullif(distance, 0))) as exponent, 2 ^ (exponent - (2 ^ exponent > distance)::int - $bits) as width
    from distances
)

select
    slice,
    period,
    label,
    if(counts_down, (score > 0)::int - ceil(distance / width) * width, coalesce(floor(distance / width) * width, 0))
        as score_min,
    count(*) as count,
    sum(weight) as weight
from widths
group by all
