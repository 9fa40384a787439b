-- A row is a view, with the population stability index of one class's scores.
-- The input has the share of the view's rows, and of the reference's, in each of the reference's deciles.
with terms as (
    select
        view,
        -- An empty decile would make the index infinite, so it counts as one row in 10,000.
        greatest(share, 1e-4) as now,
        greatest(reference_share, 1e-4) as before,
        reference_share > 0 as is_filled
    from deciles
)

select
    view,
    if(count_if(is_filled) > 1, sum((now - before) * ln(now / before)), null) as value,
    case count_if(is_filled)
        when 0 then 'the reference has no rows here'
        when 1 then 'the reference''s scores are too much alike to have deciles'
    end as reason
from terms
group by view
