-- The runs come first in each query, so that they are listed before the files, and all of their files are found.
create or replace macro rows_of_runs(scope, name) as table
select rows.* exclude (filename)
from runs_in(scope) as chosen
join stored(scope, name) as rows on regexp_replace(folder_of(rows.filename), 'bulk(/[^/]*)$', 'runs\1') = chosen.run;

create or replace macro rows_of_parts(scope, name) as table
select rows.* exclude (filename) replace (part.run_id as run_id), part.folder
from parts(scope) as part
join stored(scope, name) as rows
    on part.folder = folder_of(rows.filename)
    and part.period is not distinct from if(name_of(folder_of(folder_of(rows.filename))) in ('periods', 'drift'), rows.period, null);

-- A join may change the order of rows. These give them as they were written, with those over all time first.
create or replace macro of_runs(scope, name) as table
select * exclude (place) from rows_of_runs(scope, name) order by evaluation, run_id, place;

create or replace macro with_periods(scope, name) as table
select * exclude (folder, place) from rows_of_parts(scope, name) order by evaluation, run_id, period nulls first, folder desc, place;

create or replace view metrics as from with_periods('latest', 'metrics');
create or replace view metrics_history as from with_periods('all', 'metrics');
create or replace view confusion as from with_periods('latest', 'confusion');
create or replace view confusion_history as from with_periods('all', 'confusion');
create or replace view calibration as from with_periods('latest', 'calibration');
create or replace view calibration_history as from with_periods('all', 'calibration');
create or replace view operating_points as from with_periods('latest', 'operating_points');
create or replace view operating_points_history as from with_periods('all', 'operating_points');
create or replace view comparisons as from with_periods('latest', 'comparisons');
create or replace view comparisons_history as from with_periods('all', 'comparisons');

-- Format version 1 lacks these two tables.
create or replace macro if_stored(scope, name, otherwise) as table
from query(if(len(files_in(scope, name)) > 0, format('from with_periods(''{}'', ''{}'')', scope, name), otherwise || ' limit 0'));

create or replace macro deciles_in(scope) as table
from if_stored(scope, 'deciles', 'select *, 0 as decile, 0::double as lift, 0::double as cumulative_gain from calibration');
create or replace view deciles as from deciles_in('latest');
create or replace view deciles_history as from deciles_in('all');

create or replace macro error_causes_in(scope) as table
from if_stored(scope, 'error_causes', $$
    select * exclude (score_low, score_high, weight, mean_score, positive_rate), '' as cause, 0::double as ap_50_lost
    from calibration
$$);
create or replace view error_causes as from error_causes_in('latest');
create or replace view error_causes_history as from error_causes_in('all');

create or replace view left_out as from of_runs('latest', 'left_out');
create or replace view left_out_history as from of_runs('all', 'left_out');
create or replace view gates as from of_runs('latest', 'gates');
create or replace view gates_history as from of_runs('all', 'gates');
create or replace view runs as from of_runs('latest', 'runs');
create or replace view runs_history as from of_runs('all', 'runs');

-- A stored row is a series, with a list for each column of its bins. Without weights, those lists are null.
create or replace macro unnested_tallies(lists) as table
select
    * exclude (slice_values) replace (
        coalesce(positive_weight, positives) as positive_weight,
        coalesce(negative_weight, negatives) as negative_weight,
        coalesce(positive_weight_squares, positives) as positive_weight_squares,
        coalesce(negative_weight_squares, negatives) as negative_weight_squares
    ),
    slice_values
from (
    select
        evaluation, run_id, model, period, periods, slice_by, slice, class,
        unnest(columns('^(score_|positive|negative)')), slice_values
    from query(lists)
);

create or replace macro of_version_1(name) as if(
    len(getvariable('evalcore_files_version_1')) > 0,
    format('select * exclude (filename, place) from stored(''version_1'', ''{}'')', name),
    null
);

-- The bulky tables have no history, and no order.
create or replace view matches as select * exclude (place) from rows_of_runs('latest', 'matches');
create or replace view curves_history as from of_runs('all', 'curves') where period is null;
create or replace view curves as from query(
    concat_ws(' union all ', $$from with_periods('latest', 'curves')$$, of_version_1('curves_by_period'))
);
create or replace view tallies as from query(concat_ws(
    ' union all by name ',
    if(
        len(files_in('latest', 'tallies')) > 0,
        $$from unnested_tallies('from rows_of_parts(''latest'', ''tallies'')')$$,
        null
    ),
    of_version_1('tallies')
));
