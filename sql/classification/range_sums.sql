-- A row is what one range of the external sort adds to a series' ranking metrics.
select
    series,
    sum(auc_term) as auc,
    sum(ap_term) as average_precision,
    max(ks_seen) as ks,
    sum(balanced_weight * negative_placement) as balanced_wins,
    sum(balanced_weight) as balanced_weight
from ranking_terms('ranked')
group by series
