-- A row is a series whose error bounds are outside the accuracy promise, with the factor by which they are.
with allowed as (
    select
        *,
        -- The standard error of binned scores is within twice the bound of the true one,
        -- so a twelfth of it is at most a tenth of the true one.
        if($is_overall, $tolerance, greatest($tolerance, standard_error / 12)) as auc_allowed,
        if($is_overall, 10 * $tolerance, 'infinity'::double) as others_allowed
    from with_standard_error('summary')
)

select
    series,
    ks,
    auc_allowed,
    others_allowed,
    greatest(
        roc_auc_bound / auc_allowed,
        greatest(average_precision_bound, ks_bound, log_loss_bound, brier_bound) / others_allowed
    ) as excess
from allowed
where excess > 1
