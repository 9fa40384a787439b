-- A row is one of the first labels that match no prediction, for a message.
select labels.file_row_number as row
from read_parquet($labels, hive_partitioning = false) as labels
anti join read_parquet($predictions, hive_partitioning = false) using (high, low)
order by row
limit 3
