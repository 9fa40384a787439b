-- A row is a file of labels, with how many of them match a prediction, or with `only_kept` one that passed `where`.
select labels.file_index as file, count(*) as matched
from read_parquet($labels, hive_partitioning = false, union_by_name = true) as labels
semi join (from read_parquet($predictions, hive_partitioning = false) where is_kept or not $only_kept) using (high, low)
group by file
