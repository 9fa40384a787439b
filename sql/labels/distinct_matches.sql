-- A row is a prediction with one of its label rows, of which those that say the same count once.
select distinct file, row, columns('^(value|column_)')
from matches
