-- A row is a file of predictions, with the files that label it.
select file, list(distinct label_file) as label_files
from matches
group by file
