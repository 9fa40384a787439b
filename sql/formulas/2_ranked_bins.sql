-- A row is a bin of a series, with the weight of the positives (tp) and negatives (fp) that score in or above it.
-- A series is one class's scores within one slice and period.
create or replace macro running_totals(tally) as table
select
    *,
    sum(positive_weight) over from_the_top as tp,
    sum(negative_weight) over from_the_top as fp,
    sum(positive_weight) over (partition by series) as all_positive,
    sum(negative_weight) over (partition by series) as all_negative,
    -- The order within a bin is unknown. That cannot matter if it holds one score, or no positives.
    score_min < score_max and positives > 0 as is_mixed
from query_table(tally)
window from_the_top as (partition by series order by score_min desc rows unbounded preceding);

-- A row is such a bin, with its place on the ROC and precision-recall curves. Rates are null for an absent class.
create or replace macro ranked_bins(running) as table
select
    *,
    greatest(tp - positive_weight, 0) as tp_above,
    greatest(fp - negative_weight, 0) as fp_above,
    positive_weight / nullif(all_positive, 0) as positive_share,
    negative_weight / nullif(all_negative, 0) as negative_share,
    tp / nullif(all_positive, 0) as tpr,
    fp / nullif(all_negative, 0) as fpr,
    -- DeLong's placements: how much of the other class a row of this bin is ranked rightly against.
    1 - (fpr - negative_share / 2) as positive_placement,
    tpr - positive_share / 2 as negative_placement
from query_table(running);
