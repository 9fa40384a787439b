-- A row is one of `files` that may share a key with `others`. Half of the key is enough, as a file too many is harmless.
select distinct files.file_index as file
from read_parquet($files, hive_partitioning = false) as files
semi join read_parquet($others, hive_partitioning = false) using (high)
