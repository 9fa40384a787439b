-- A row is a prediction with one of its label rows. `row` is null for a prediction that `where` took out.
select
    predictions.file_index::int as file,
    predictions.row,
    labels.file_index::int as label_file,
    labels.* exclude (high, low)
from read_parquet($predictions, hive_partitioning = false) as predictions
join read_parquet($labels, hive_partitioning = false, union_by_name = true) as labels using (high, low)
