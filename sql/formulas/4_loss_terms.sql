create or replace macro clipped(probability) as greatest(probability, 2.220446049250313e-16);

-- The largest variance of values from low to high with this mean (Bhatia and Davis).
create or replace macro widest_variance(low, mean, high) as (mean - low) * (high - mean);

-- How far the mean of -ln(p) can be from -ln(mean p), for p from low to high. Taylor's theorem gives the first
-- bound. It does not hold across the kink that clipping makes, where the loss's whole range is used.
create or replace macro log_loss_gap(low, mean, high) as
    case
        when low = clipped(low) then widest_variance(low, mean, high) / (2 * low * low)
        else ln(clipped(high) / clipped(low))
    end;

-- A row is a bin of probabilities, with its share of the log loss and the Brier score, and of their bounds.
-- A margin is a score's distance from 0 or 1. It is the probability given to the class that the bin speaks against.
create or replace macro loss_terms(ranked) as table

with sided as (
    select
        *,
        score_min >= 0.5 as favours_positive,
        greatest(least(score_min, 1 - score_max), 0) as low,
        greatest(least(score_max, 1 - score_min), 0) as high,
        if(favours_positive, positive_weight, negative_weight) as right_weight,
        if(favours_positive, negative_weight, positive_weight) as wrong_weight,
        least(greatest(if(favours_positive, positive_margin, negative_margin) / right_weight, low), high) as right_mean,
        least(greatest(if(favours_positive, negative_margin, positive_margin) / wrong_weight, low), high) as wrong_mean,
        -right_weight * ln(1 - right_mean) as right_loss,
        -wrong_weight * ln(clipped(wrong_mean)) as wrong_loss,
        all_positive + all_negative as all_weight
    from query_table(ranked)
)

select
    * exclude (low, high),
    (right_loss + wrong_loss) / all_weight as log_loss_term,
    if(favours_positive, right_loss, wrong_loss) / all_weight as positive_log_loss_term,
    (
        right_weight * log_loss_gap(1 - high, 1 - right_mean, 1 - low)
        + wrong_weight * log_loss_gap(low, wrong_mean, high)
    ) / all_weight as log_loss_doubt,
    -- A mean square is the squared mean plus the variance, which lies between 0 and twice this doubt.
    (
        right_weight * widest_variance(low, right_mean, high) + wrong_weight * widest_variance(low, wrong_mean, high)
    ) / (2 * all_weight) as brier_doubt,
    (right_weight * right_mean * right_mean + wrong_weight * (1 - wrong_mean) * (1 - wrong_mean)) / all_weight
        + brier_doubt as brier_term
from sided;
