-- A row is a class's series, with the mean of its AUCs against each other class.
-- That is its AUC against all of them, once they weigh the same. Their balanced weights add up to 1.
select
    series,
    safe_divide(sum(balanced_weight * negative_placement) filter (all_negative > 0), 1) as roc_auc_ovo,
    sum(if(is_mixed, balanced_weight * positive_share / 2, 0)) as roc_auc_ovo_bound
from ranked
group by series
