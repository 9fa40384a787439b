-- A row is a class's series, with the mean of its AUCs against each other class.
-- That is its AUC against all of them, once they weigh the same.
select
    series,
    share(sum(balanced_weight * negative_placement), sum(balanced_weight)) as ovo,
    share(sum(if(is_mixed, balanced_weight * positive_share / 2, 0)), sum(balanced_weight)) as ovo_bound
from ranking_terms('ranked')
group by series
