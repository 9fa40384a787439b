-- The metrics that depend only on the order of the scores. Each has a column, and one for its error bound.
--
-- Exact results come from these same formulas, on bins of which none `is_mixed`. A long series is summed in ranges of
-- scores, so each column must be a sum or a maximum over the bins, as the metric's `merge` says.

-- A row is a ranked bin, with its share of each metric and the most that this share can be off.
create or replace macro ranking_terms(ranked) as table
select
    *,
    -- The pairs within a bin count half, so they are off by half at most.
    negative_share * negative_placement as roc_auc_term,
    if(is_mixed, positive_share * negative_share / 2, 0) as roc_auc_error,

    -- At best the bin's positives come first, all tied.
    tp / (tp + fp_above) as best_precision,
    -- At worst they come last, one by one. Precision is then concave in tp, so this chord lies below it.
    -- A lone positive is admitted all at once.
    if(positives > 1, tp_above, tp) as tp_at_first,
    (tp / (tp + fp) + if(tp_at_first + fp > 0, tp_at_first / (tp_at_first + fp), 1)) / 2 as worst_precision,
    if(is_mixed, (tp + tp_at_first) / (tp + tp_at_first + fp + fp_above), tp / (tp + fp)) as likely_precision,
    positive_share * likely_precision as average_precision_term,
    if(is_mixed, positive_share * greatest(best_precision - likely_precision, likely_precision - worst_precision), 0)
        as average_precision_error,

    -- Within a bin, the curve stays inside the rectangle between its two ends.
    abs(tpr - fpr) as ks_seen,
    if(is_mixed, greatest(abs(tpr - fpr + negative_share), abs(tpr - positive_share - fpr)), 0) as ks_possible
from query_table(ranked);

-- A row is a series.
create or replace macro ranking_metrics(ranked) as table
select
    series,
    safe_divide(sum(roc_auc_term), 1) as roc_auc,
    sum(roc_auc_error) as roc_auc_bound,
    safe_divide(sum(average_precision_term), 1) as average_precision,
    sum(average_precision_error) as average_precision_bound,
    max(ks_seen) as ks,
    greatest(max(ks_possible) - ks, 0) as ks_bound,

    -- What the AUC's standard error follows from.
    sum(positives)::bigint as positive_rows,
    sum(negatives)::bigint as negative_rows,
    sum(positive_weight) as all_positive,
    sum(negative_weight) as all_negative,
    sum(positive_weight_squares) as positive_squares,
    sum(negative_weight_squares) as negative_squares,
    sum(positive_weight_squares * positive_placement) as positive_first_moment,
    sum(negative_weight_squares * negative_placement) as negative_first_moment,
    sum(positive_weight_squares * positive_placement * positive_placement) as positive_second_moment,
    sum(negative_weight_squares * negative_placement * negative_placement) as negative_second_moment
from ranking_terms(ranked)
group by series;
