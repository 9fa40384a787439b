-- A row is a tenth of the range from 0 to 1 within a series. As in scikit-learn, it includes its upper edge.
with placed as (
    select
        *,
        least(greatest(ceil(score_min * 10), 1), 10) as rounded_tenth,
        -- The edges are NumPy's linspace, whose 0.30000000000000004 is not 3 / 10.
        rounded_tenth
            - (rounded_tenth > 1 and score_min <= (rounded_tenth - 1) * 0.1::double)::int
            + (rounded_tenth < 10 and score_min > rounded_tenth * 0.1::double)::int as tenth,
        positive_weight + negative_weight as bin_weight,
        positive_margin + negative_margin as margin
    from sums
)

select
    series,
    (tenth - 1) / 10 as score_low,
    tenth / 10 as score_high,
    sum(positives + negatives)::bigint as count,
    sum(bin_weight) as weight,
    sum(if(score_min >= 0.5, bin_weight - margin, margin)) / weight as mean_score,
    sum(positive_weight) / weight as positive_rate,
    -- The rows of a bin that reaches over the edge may belong to the next tenth, which would change both.
    sum(
        if(
            tenth < 10 and score_max > tenth * 0.1::double,
            2 * greatest(positive_weight * (1 - score_min), negative_weight * score_max),
            0
        )
    ) as doubt
from placed
group by series, tenth
