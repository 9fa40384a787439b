-- A row is a prediction, in the order of the input, with its label if it has one yet.
copy (
    select
        pieces.piece,
        predictions.key,
        labels.key is not null as is_matched,
        if(labels.key is null and predictions.key is not null, $missing::text, labels.value) as value
    from read_parquet($keys, hive_partitioning = false, filename = true, file_row_number = true) as predictions
    join pieces on pieces.file = parse_filename(predictions.filename)
    left join read_parquet($labels, hive_partitioning = false) as labels on labels.key = predictions.key
    order by pieces.piece, predictions.file_row_number
) to $joined
