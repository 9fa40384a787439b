-- A row is a ranked bin of the series that are being worked on.
create or replace temp view ranked as from ranked_bins('bins')
