-- A row is a series, with its expected calibration error.
select
    series,
    sum(weight * mean_score) / sum(weight) as mean_score,
    sum(weight * abs(positive_rate - mean_score)) / sum(weight) as ece,
    sum(doubt) / sum(weight) as ece_bound
from calibration
group by series
