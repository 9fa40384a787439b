-- One class's part of DeLong's variance, from its placements' sums. The squared weights make them sampling weights.
create or replace macro placement_variance(auc, squares, first_moment, second_moment, total, size) as
    greatest(second_moment - 2 * auc * first_moment + auc * auc * squares, 0) / (total * total) * size / (size - 1);

-- A row is a series, with its ranking metrics and their error bounds.
create or replace macro ranking_summary(ranked) as table

select
    series,
    sum(positives)::bigint as positive_rows,
    sum(negatives)::bigint as negative_rows,
    any_value(all_positive) as positive_weight,
    any_value(all_negative) as negative_weight,
    share(sum(auc_term), 1) as auc,
    sum(auc_doubt) as auc_bound,
    case when positive_rows > 1 and negative_rows > 1 then sqrt(
        placement_variance(
            auc,
            sum(positive_weight_squares),
            sum(positive_weight_squares * positive_placement),
            sum(positive_weight_squares * positive_placement * positive_placement),
            sum(positive_weight),
            positive_rows
        )
        + placement_variance(
            auc,
            sum(negative_weight_squares),
            sum(negative_weight_squares * negative_placement),
            sum(negative_weight_squares * negative_placement * negative_placement),
            sum(negative_weight),
            negative_rows
        )
    ) end as auc_standard_error,
    share(sum(ap_term), 1) as average_precision,
    sum(ap_doubt) as average_precision_bound,
    max(ks_seen) as ks,
    greatest(max(ks_possible) - ks, 0) as ks_bound
from ranking_terms(ranked)
group by series;
