-- A row is a series of probabilities. The input has the sums of its rows' losses for each tenth of the range.
with tenths as (
    select series, sum(columns(* exclude (series, tenth)))
    from losses
    group by series, tenth
),

means as (
    select
        series,
        sum(abs(positive_weight - score_sum)) / sum(weight) as ece,
        sum(columns(* exclude (series, count, weight))) / sum(weight)
    from tenths
    group by series
),

with_entropy as (
    select
        *,
        nullif(positive_weight, 0) as base_rate,
        positive_log_loss + negative_log_loss as log_loss,
        -- The log loss of a model that always gives the base rate.
        if(base_rate < 1 - 1e-12, -base_rate * ln(base_rate) - (1 - base_rate) * ln(1 - base_rate), null) as entropy
    from means
)

select
    series,
    log_loss,
    log_loss_error as log_loss_bound,
    log_loss / entropy as normalized_entropy,
    log_loss_error / entropy as normalized_entropy_bound,
    squared_error as brier,
    squared_error_error as brier_bound,
    ece,
    score_error + tenth_error as ece_bound,
    score_sum / base_rate as calibration_ratio,
    score_error / base_rate as calibration_ratio_bound,
    -- Over all the classes, these add up to the multiclass log loss.
    positive_log_loss as own_class_log_loss
from with_entropy
