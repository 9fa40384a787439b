-- A row is a file of labels, with how many of them match a prediction, and how many only one that `where` took out.
with predicted as (
    select high, low, bool_or(is_kept) as is_kept
    from read_parquet($predictions, hive_partitioning = false)
    group by high, low
)
select labels.file_index as file, count(*) filter (is_kept) as matched, count(*) filter (not is_kept) as matched_filtered
from read_parquet($labels, hive_partitioning = false) as labels
join predicted using (high, low)
group by file
