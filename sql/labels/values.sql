-- A row is a label to store, in the order of the predictions.
select file, row, value
from matches
where is_stored
order by file, row
