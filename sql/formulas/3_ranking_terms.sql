-- A row is a ranked bin, with its share of each ranking metric and of that metric's error bound (its doubt).
create or replace macro ranking_terms(ranked) as table

with placed as (
    select
        *,
        positive_weight / nullif(all_positive, 0) as positive_share,
        negative_weight / nullif(all_negative, 0) as negative_share,
        tp / nullif(all_positive, 0) as tpr,
        fp / nullif(all_negative, 0) as fpr,
        -- DeLong's placements: how much of the other class a row of this bin is ranked rightly against.
        1 - (fpr - negative_share / 2) as positive_placement,
        tpr - positive_share / 2 as negative_placement,
        -- At best the bin's positives come first, all tied.
        tp / (tp + fp_above) as best_precision,
        -- At worst they come last, one by one. Precision is then concave in tp, so this chord lies below it.
        (tp / (tp + fp) + if(tp_above + fp > 0, tp_above / (tp_above + fp), 1)) / 2 as worst_precision,
        if(is_mixed, (tp + tp_above) / (tp + tp_above + fp + fp_above), tp / (tp + fp)) as likely_precision
    from query_table(ranked)
)

select
    *,
    negative_share * negative_placement as auc_term,
    -- The pairs within a bin count half, so they are off by half at most.
    if(is_mixed, positive_share * negative_share / 2, 0) as auc_doubt,
    positive_share * likely_precision as ap_term,
    if(
        is_mixed and positives > 0,
        positive_share * greatest(best_precision - likely_precision, likely_precision - worst_precision),
        0
    ) as ap_doubt,
    abs(tpr - fpr) as ks_seen,
    -- Within a bin, the curve stays inside the rectangle between its two ends.
    if(is_mixed, greatest(abs(tpr - fpr + negative_share), abs(tpr - positive_share - fpr)), ks_seen) as ks_possible
from placed;
