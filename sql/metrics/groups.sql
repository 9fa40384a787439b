-- A row is a part of the input, with the sums behind its groups' AUC and reciprocal rank.
-- The input has a row for each score of a group that a positive has: its rows take the ranks after `above`, to `through`.
with terms as (
    select
        *,
        through - above as tied,
        group_rows - group_positives as group_negatives,
        group_negatives - (through - positives_above - positives) as negatives_below,
        positives_above = 0 as is_first
    from hits
)

select
    part,
    -- A group's AUC weighs as much as it has rows.
    sum(positives * (negatives_below + (tied - positives) / 2) / group_positives * group_rows / group_negatives)
        filter (group_negatives > 0) as group_auc,
    sum(group_rows) filter (is_first and group_negatives > 0) as rows_with_both_classes,
    sum(reciprocal_rank) filter (is_first) as mrr,
    count(*) filter (is_first) as groups_with_a_positive,
    count(*) filter (is_first and group_rows > 1) as ranked_groups
from terms
group by part
