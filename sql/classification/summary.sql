-- A row is a series, with every metric that its scores give apart from calibration.
with losses as (
    select
        series,
        sum(positive_weight) as positive_weight,
        sum(negative_weight) as negative_weight,
        sum(log_loss_term) as log_loss,
        sum(positive_log_loss_term) as positive_log_loss,
        sum(log_loss_doubt) as log_loss_bound,
        sum(brier_term) as brier,
        sum(brier_doubt) as brier_bound
    from loss_terms('ranked')
    group by series
),

-- The mean of a class's AUCs against each other class is its AUC against all of them, once they weigh the same.
one_vs_one as (
    select
        series,
        share(sum(balanced_weight * negative_placement), sum(balanced_weight)) as ovo,
        share(sum(if(is_mixed, balanced_weight * positive_share / 2, 0)), sum(balanced_weight)) as ovo_bound
    from ranking_terms('ranked')
    group by series
)

from ranking_summary('ranked')
join losses using (series)
join one_vs_one using (series)
