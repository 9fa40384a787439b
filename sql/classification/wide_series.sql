-- A row is a series whose bounds are outside the accuracy promise.
select
    series,
    ks,
    -- The standard error of binned scores is within twice the bound of the true one,
    -- so a twelfth of it is at most a tenth of the true one.
    if($overall, $tolerance, greatest($tolerance, auc_standard_error / 12)) as auc_allowed,
    auc_bound > auc_allowed as auc_is_wide,
    $overall and average_precision_bound > 10 * $tolerance as ap_is_wide,
    $overall and ks_bound > 10 * $tolerance as ks_is_wide,
    $overall and greatest(log_loss_bound, brier_bound) > 10 * $tolerance as loss_is_wide
from summary
where auc_is_wide or ap_is_wide or ks_is_wide or loss_is_wide
