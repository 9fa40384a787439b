-- A row is a bin of a series in `wide_series`. `so_far` is the share of the allowed error that this bin uses up,
-- together with all the bins that contribute less. The bins where it passes 1 must give their scores.
with contributions as (
    select
        series,
        bin,
        greatest(
            roc_auc_error / auc_allowed,
            average_precision_error / others_allowed,
            log_loss_error / (all_positive + all_negative) / others_allowed,
            -- A score's squared error changes at most twice as fast as the score, and its log loss at least as fast.
            2 * least(log_loss_error, width * (positive_weight + negative_weight) / 2)
                / (all_positive + all_negative) / others_allowed,
            if(ks_possible > ks + others_allowed, 1, 0)
        ) as contribution
    from ranking_terms('ranked')
    join wide_series using (series)
)

select series, bin, sum(contribution) over (partition by series order by contribution, bin rows unbounded preceding) as so_far
from contributions
