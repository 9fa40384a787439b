-- A row is a series, with its ranking metrics and an interval for its AUC, which allows for the error bound.
with reaches as (
    select
        *,
        $z * standard_error + roc_auc_bound as reach,
        -- DeLong's variance is 0 when the classes are wholly apart or wholly tied. Some share of the rarer class may
        -- yet behave otherwise, and have missed the sample: as much as Clopper and Pearson allow for none seen.
        standard_error < 1e-7 / least(positive_rows, negative_rows) or roc_auc not between 1e-12 and 1 - 1e-12
            as is_degenerate,
        1 - ((1 - $level) / 2) ^ (1 / least(all_positive ^ 2 / positive_squares, all_negative ^ 2 / negative_squares))
            as unseen
    from with_standard_error('ranking')
)

select
    * exclude (reach, is_degenerate, unseen),
    safe_divide(roc_auc - reach - if(is_degenerate, unseen * roc_auc, 0), 1) as roc_auc_low,
    safe_divide(roc_auc + reach + if(is_degenerate, unseen * (1 - roc_auc), 0), 1) as roc_auc_high
from reaches
