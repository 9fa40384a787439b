-- A row is a bin of a series, with the share of the other class that its rows are ranked rightly against.
with ranked_tally as (
    from ranked_bins('tally')
)

select series, score_min, coalesce(negative_placement, 0) as negative, coalesce(positive_placement, 0) as positive
from ranking_terms('ranked_tally')
