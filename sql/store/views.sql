-- The views and macros of an evalcore output folder. From that folder:  duckdb -init evalcore.sql
-- From elsewhere, first:  set variable evalcore_folder = 'path/to/it';

create or replace macro without_wildcards(path) as regexp_replace(path, '[\[*?]', '[\0]', 'g');

-- The runs are listed once, so that all views agree however many runs are published meanwhile.
set variable evalcore_runs = (
    select list(without_wildcards(regexp_replace(replace(file, '\', '/'), '/runs.parquet$', '')) order by file)
    from glob(without_wildcards(coalesce(getvariable('evalcore_folder'), '.')) || '/*/runs/*/runs.parquet')
    -- A folder that is not named by a run's id, such as a copy, is no run.
    where regexp_matches(file, '[/\\]\d{8}T\d{12}Z-[0-9a-f]{6}[/\\]runs.parquet$')
);

create or replace macro run_files(runs, area, name) as
    list_transform(runs, lambda run: regexp_replace(run, '/runs/([^/]*)$', '/' || area || '/\1/' || name || '.parquet'));

-- Some tables have gained columns since format version 1.
create or replace macro stored(files, name := '') as table
from read_parquet(files, hive_partitioning = false, union_by_name = name in ('metrics', 'comparisons', 'gates', 'runs'));

create or replace macro existing(pattern) as (
    select coalesce(list(without_wildcards(replace(file, '\', '/')) order by file), [])
    from glob(without_wildcards(coalesce(getvariable('evalcore_folder'), '.')) || pattern)
);

-- A backfill is part of the history, but never the latest run.
set variable evalcore_backfills = existing('/*/runs/*/backfill');
set variable evalcore_latest_runs = (
    select list(latest order by latest)
    from (
        select max(run) as latest
        from unnest(getvariable('evalcore_runs')) as runs (run)
        where run || '/backfill' not in (select unnest(getvariable('evalcore_backfills')))
        group by regexp_replace(run, '[^/]*$', '')
    )
);

-- A period's rows are stored once, by the run that computed them: `psi` in the folder drift, and the rest in periods.
-- Each run has a list for each of the two, which says where those of its periods are.
create or replace macro lists_of(runs, folder) as
    list_intersect(existing('/*/runs/*/' || folder || '.parquet'), run_files(runs, 'runs', folder));

create or replace macro runs_stored_in(folder) as list_transform(
    existing('/*/' || folder || '/*/metrics.parquet'),
    lambda file: regexp_replace(file, '/[^/]*/([^/]*)/[^/]*$', '/runs/\1')
);

create or replace macro runs_listed_in(lists, folder) as (
    select list(run order by run)
    from unnest(getvariable('evalcore_' || folder || '_runs')) as runs (run)
    where regexp_extract(run, '[^/]*$') in (
        from query(if(
            len(getvariable(lists)) > 0,
            format('select computed_in from stored(getvariable(''{}''))', lists),
            'select null::text'
        ))
    )
);

set variable evalcore_periods_lists = lists_of(getvariable('evalcore_runs'), 'periods');
set variable evalcore_periods_runs = runs_stored_in('periods');
set variable evalcore_latest_periods_lists = lists_of(getvariable('evalcore_latest_runs'), 'periods');
set variable evalcore_latest_periods_runs = runs_listed_in('evalcore_latest_periods_lists', 'periods');
set variable evalcore_drift_lists = lists_of(getvariable('evalcore_runs'), 'drift');
set variable evalcore_drift_runs = runs_stored_in('drift');
set variable evalcore_latest_drift_lists = lists_of(getvariable('evalcore_latest_runs'), 'drift');
set variable evalcore_latest_drift_runs = runs_listed_in('evalcore_latest_drift_lists', 'drift');

-- `scope` is the start of those variables' names.
create or replace macro period_rows(scope, folder, name) as table
select rows.* replace (listed.run_id as run_id)
from stored(run_files(getvariable(scope || folder || '_runs'), folder, name), name) as rows
join stored(getvariable(scope || folder || '_lists')) as listed
    on listed.computed_in = rows.run_id and listed.period = rows.period;

-- DuckDB cannot read an empty list of files, so a query names only the kinds that there are.
create or replace macro period_query(scope, folder, name) as
    if(len(getvariable(scope || folder || '_lists')) > 0, format('from period_rows(''{}'', ''{}'', ''{}'')', scope, folder, name), null);

create or replace macro with_periods(scope, name) as table
from query(concat_ws(
    ' union all by name ',
    format('from stored(run_files(getvariable(''{}runs''), ''runs'', ''{}''), ''{}'')', scope, name, name),
    period_query(scope, 'periods', name),
    if(name = 'metrics', period_query(scope, 'drift', name), null)
));

create or replace macro every_run(name) as table from with_periods('evalcore_', name);
create or replace macro latest_runs(name) as table from with_periods('evalcore_latest_', name);

create or replace view metrics as from latest_runs('metrics');
create or replace view metrics_history as from every_run('metrics');
create or replace view confusion as from latest_runs('confusion');
create or replace view confusion_history as from every_run('confusion');
create or replace view calibration as from latest_runs('calibration');
create or replace view calibration_history as from every_run('calibration');
create or replace view operating_points as from latest_runs('operating_points');
create or replace view operating_points_history as from every_run('operating_points');
create or replace view comparisons as from latest_runs('comparisons');
create or replace view comparisons_history as from every_run('comparisons');

create or replace view left_out as from stored(run_files(getvariable('evalcore_latest_runs'), 'runs', 'left_out'));
create or replace view left_out_history as from stored(run_files(getvariable('evalcore_runs'), 'runs', 'left_out'));
create or replace view gates as from stored(run_files(getvariable('evalcore_latest_runs'), 'runs', 'gates'), 'gates');
create or replace view gates_history as from stored(run_files(getvariable('evalcore_runs'), 'runs', 'gates'), 'gates');
create or replace view runs as from stored(run_files(getvariable('evalcore_latest_runs'), 'runs', 'runs'), 'runs');
create or replace view runs_history as from stored(run_files(getvariable('evalcore_runs'), 'runs', 'runs'), 'runs');

-- The bulky tables have no history. Format version 1 has its tallies a bin to a row, and its curves by period apart.
set variable evalcore_version_1_files = existing('/*/bulk/*/curves_by_period.parquet');
set variable evalcore_version_1_runs = list_filter(
    getvariable('evalcore_latest_runs'),
    lambda run: list_contains(getvariable('evalcore_version_1_files'), run_files([run], 'bulk', 'curves_by_period')[1])
);
set variable evalcore_later_runs = list_filter(
    getvariable('evalcore_latest_runs'), lambda run: not list_contains(getvariable('evalcore_version_1_runs'), run)
);

create or replace macro bulk(runs, name) as table from stored(run_files(getvariable(runs), 'bulk', name));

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

create or replace view matches as from bulk('evalcore_latest_runs', 'matches');
create or replace view curves_history as from stored(run_files(getvariable('evalcore_runs'), 'runs', 'curves'));
create or replace view curves as from query(concat_ws(
    ' union all ',
    $$from latest_runs('curves')$$,
    if(len(getvariable('evalcore_version_1_runs')) > 0, $$from bulk('evalcore_version_1_runs', 'curves_by_period')$$, null)
));
create or replace view tallies as from query(concat_ws(
    ' union all by name ',
    if(
        len(getvariable('evalcore_later_runs')) > 0,
        $$from unnested_tallies('from bulk(''evalcore_later_runs'', ''tallies'')')$$,
        null
    ),
    if(
        len(getvariable('evalcore_latest_periods_lists')) > 0,
        $$from unnested_tallies(
            'from period_rows(''evalcore_latest_'', ''periods'', ''tallies'')'
        )$$,
        null
    ),
    if(len(getvariable('evalcore_version_1_runs')) > 0, $$from bulk('evalcore_version_1_runs', 'tallies')$$, null)
));
