-- A row is one score within a cell, in the bins whose counts alone would leave too wide an error bound.
select $cell, score, count(*) as row_count, sum(weight) as weight, sum(weight * weight) as weight_squares
from scored_rows
where score_bin(score, $bins_per_doubling) + thresholds_reached in ($bins)
group by all
limit $limit
