-- A row is a bin with too many rows for the external sort, which ranks whole bins in memory.
select score_min, score_max, 4 * (positives + negatives) / $most_rows::bigint as parts, 'infinity'::double as excess
from ranked
where is_mixed and positives + negatives > $most_rows::bigint
