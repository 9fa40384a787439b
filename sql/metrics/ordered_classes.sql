-- A row is a view, with Cohen's kappa where an error weighs the square of the distance between its two classes.
with disagreements as (
    select
        view,
        weighted_avg((actual - predicted)::double ^ 2, weight) as seen,
        -- What it would be if the predictions were shuffled.
        weighted_avg(actual::double ^ 2 + predicted::double ^ 2, weight)
            - 2 * weighted_avg(actual, weight) * weighted_avg(predicted, weight) as by_chance,
        min(least(actual, predicted)) < max(greatest(actual, predicted)) as is_defined
    from confusion
    group by view
)

select
    view,
    'kappa_quadratic' as metric,
    if(is_defined, 1 - seen / by_chance, null) as value,
    0::double as error_bound,
    if(is_defined, null, 'all rows have, and are predicted as, the same class') as reason
from disagreements
