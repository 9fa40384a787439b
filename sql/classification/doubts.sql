-- A row is a bin that keeps its series outside the accuracy promise, with the number of parts to split it into.
with wide as (
    from ranked
    join wide_series using (series)
    where is_mixed
),

losses as (
    from loss_terms('wide')
),

-- Each doubt as a share of what is allowed.
shares as (
    select
        series,
        score_min,
        score_max,
        greatest(
            if(auc_is_wide, auc_doubt / auc_allowed, 0),
            if(ap_is_wide, ap_doubt / (10 * $tolerance), 0),
            if(loss_is_wide, greatest(log_loss_doubt, brier_doubt) / (10 * $tolerance), 0)
        ) as doubt,
        if(ks_is_wide and ks_possible > ks + 10 * $tolerance, (positive_share + negative_share) / $tolerance, 0)
            as parts_for_ks
    from ranking_terms('losses')
)

-- Parts in proportion to the doubt's square root need the fewest bins. They aim at half of what is allowed.
select
    score_min,
    score_max,
    greatest(2 * sqrt(doubt) * sum(sqrt(doubt)) over (partition by series), parts_for_ks) as parts,
    sum(doubt) over (partition by series) as excess
from shares
qualify parts > 1
