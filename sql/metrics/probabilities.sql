-- A row is a series of probabilities. The input has the sums of its rows' losses for each tenth of the range.
with tenths as (
    select series, sum(columns(* exclude (series, tenth)))
    from losses
    group by series, tenth
)

select
    series,
    sum(positive_log_loss + negative_log_loss) / sum(weight) as log_loss,
    sum(log_loss_error) / sum(weight) as log_loss_bound,
    sum(squared_error) / sum(weight) as brier,
    sum(squared_error_error) / sum(weight) as brier_bound,
    sum(abs(positive_weight - score_sum)) / sum(weight) as ece,
    sum(score_error + tenth_error) / sum(weight) as ece_bound,
    -- Over all the classes, these add up to the multiclass log loss.
    sum(positive_log_loss) / sum(weight) as own_class_log_loss
from tenths
group by series
