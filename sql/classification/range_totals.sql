-- A row is a series, with the ranking metrics that all its ranges add up to.
select
    series,
    share(sum(auc), 1) as auc,
    share(sum(average_precision), 1) as average_precision,
    max(ks) as ks,
    coalesce(share(sum(balanced_wins), sum(balanced_weight)), share(sum(auc), 1)) as ovo
from range_sums
group by series
