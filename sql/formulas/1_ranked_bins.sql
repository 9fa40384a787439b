-- A row is a bin of a series, with the weight of the positives (tp) and negatives (fp) that score in or above it.
-- A series is one class's scores within one slice and period.
create or replace macro running_totals(tally) as table
select
    *,
    sum(positive_weight) over from_the_top as tp,
    sum(negative_weight) over from_the_top as fp,
    sum(positive_weight) over (partition by series) as all_positive,
    sum(negative_weight) over (partition by series) as all_negative
from query_table(tally)
window from_the_top as (partition by series order by score_min desc rows unbounded preceding);

-- A row is such a bin, with what lies above it.
create or replace macro ranked_bins(running) as table
select
    *,
    greatest(tp - positive_weight, 0) as tp_above,
    greatest(fp - negative_weight, 0) as fp_above,
    -- A bin that holds one score is a true tie: nothing about its order is unknown.
    score_min < score_max as is_mixed
from query_table(running);
