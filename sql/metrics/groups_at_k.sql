-- A row is a part of the input, with the sums of its groups' metrics at k. groups.sql describes the input.
-- Rows with equal scores share their ranks evenly, as in scikit-learn's `ndcg_score`.
with terms as (
    select
        *,
        (least(through, $k) - above) / (through - above) as share_in_top,
        -- `discounts` has the running sum of 1 / log2(1 + rank), from rank 0 on.
        ($discounts[least(through, $k) + 1] - $discounts[above + 1]) / (through - above) as mean_discount
    from hits
    where above < $k
)

select
    part,
    sum(gain * mean_discount / ideal_dcg) as ndcg,
    sum(positives * share_in_top / $k) as precision,
    sum(positives * share_in_top / group_positives) as recall
from terms
group by part
