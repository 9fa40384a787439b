-- A row is the rows of a cell for which every model predicts alike: a confusion count, for all the models at once.
select
    $cell,
    $predictions,  -- with each model's lowest and highest score
    count(*) as row_count,
    sum(weight) as weight,
    sum(weight * weight) as weight_squares
from scored_rows
group by all
limit $limit
