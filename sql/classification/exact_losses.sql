-- A row is a series, with the log loss and Brier score that its rows' own losses add up to.
with totals as (
    select series, sum(columns('^(positive|negative)_'))
    from sums
    group by series
)

select
    series,
    (0 - positive_log_likelihood - negative_log_likelihood) / (positive_weight + negative_weight) as log_loss,
    (0 - positive_log_likelihood) / (positive_weight + negative_weight) as positive_log_loss,
    0::double as log_loss_bound,
    (positive_squared_error + negative_squared_error) / (positive_weight + negative_weight) as brier,
    0::double as brier_bound
from totals
