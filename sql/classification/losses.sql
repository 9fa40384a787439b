-- A row is a series of binned probabilities, with its log loss and Brier score.
select
    series,
    sum(log_loss_term) as log_loss,
    sum(positive_log_loss_term) as positive_log_loss,
    sum(log_loss_doubt) as log_loss_bound,
    sum(brier_term) as brier,
    sum(brier_doubt) as brier_bound
from loss_terms('ranked')
group by series
