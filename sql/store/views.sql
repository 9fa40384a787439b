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

set variable evalcore_latest_runs = (
    select list(latest order by latest)
    from (
        select max(run) as latest
        from unnest(getvariable('evalcore_runs')) as runs (run)
        group by regexp_replace(run, '[^/]*$', '')
    )
);

create or replace macro stored_table(runs, area, name) as table
from read_parquet(
    list_transform(
        getvariable(runs),
        lambda run: regexp_replace(run, '/runs/([^/]*)$', '/' || area || '/\1/' || name || '.parquet')
    ),
    hive_partitioning = false,
    union_by_name = true
);

create or replace view metrics_history as from stored_table('evalcore_runs', 'runs', 'metrics');
create or replace view confusion_history as from stored_table('evalcore_runs', 'runs', 'confusion');
create or replace view curves_history as from stored_table('evalcore_runs', 'runs', 'curves');
create or replace view calibration_history as from stored_table('evalcore_runs', 'runs', 'calibration');
create or replace view operating_points_history as from stored_table('evalcore_runs', 'runs', 'operating_points');
create or replace view comparisons_history as from stored_table('evalcore_runs', 'runs', 'comparisons');
create or replace view gates_history as from stored_table('evalcore_runs', 'runs', 'gates');
create or replace view left_out_history as from stored_table('evalcore_runs', 'runs', 'left_out');
create or replace view runs_history as from stored_table('evalcore_runs', 'runs', 'runs');

create or replace view metrics as from stored_table('evalcore_latest_runs', 'runs', 'metrics');
create or replace view confusion as from stored_table('evalcore_latest_runs', 'runs', 'confusion');
create or replace view calibration as from stored_table('evalcore_latest_runs', 'runs', 'calibration');
create or replace view operating_points as from stored_table('evalcore_latest_runs', 'runs', 'operating_points');
create or replace view comparisons as from stored_table('evalcore_latest_runs', 'runs', 'comparisons');
create or replace view gates as from stored_table('evalcore_latest_runs', 'runs', 'gates');
create or replace view left_out as from stored_table('evalcore_latest_runs', 'runs', 'left_out');
create or replace view runs as from stored_table('evalcore_latest_runs', 'runs', 'runs');

-- The bulky tables have no history.
create or replace view tallies as from stored_table('evalcore_latest_runs', 'bulk', 'tallies');
create or replace view matches as from stored_table('evalcore_latest_runs', 'bulk', 'matches');
create or replace view curves as
from stored_table('evalcore_latest_runs', 'runs', 'curves')
union all
from stored_table('evalcore_latest_runs', 'bulk', 'curves_by_period');
