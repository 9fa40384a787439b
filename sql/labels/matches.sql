-- A row is a prediction with its label. Only a label that differs from `missing` needs to be stored.
select
    predictions.file_index::int as file,
    predictions.file_row_number as row,
    labels.file_index::int as label_file,
    labels.value,
    predictions.is_kept and labels.value is distinct from $missing::text as is_stored
from read_parquet($predictions, hive_partitioning = false) as predictions
join read_parquet($labels, hive_partitioning = false) as labels using (high, low)
