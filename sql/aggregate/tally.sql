-- A row is a score bin within a cell: the rows that share a slice, a period and a true label.
-- This is the definition of a tally, and the query that runs inside a database. bins.sql defines `score_bin`.
select
    $cell,
    score_bin(score, $bins_per_doubling) + thresholds_reached as bin,  -- a bin also starts at each threshold
    count(*) as row_count,
    sum(weight) as weight,
    sum(weight * weight) as weight_squares
from scored_rows
group by all
