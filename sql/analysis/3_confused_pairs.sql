-- A row is a true class with a class that it was taken for, over the whole input.
create or replace view confused_pairs as
select
    evaluation, run_id, model, actual, predicted, count, weight,
    weight / sum(weight) over (partition by evaluation, model, actual) as share_of_actual
from confusion
where slice_by = 'all' and period is null
qualify actual <> predicted
order by evaluation, model, weight desc, actual, predicted;
