-- The same as ranked.sql, for bins of which none is mixed. Saying so spares DuckDB the work on error bounds.
create or replace temp view ranked as select * replace (false as is_mixed) from ranked_bins('bins')
