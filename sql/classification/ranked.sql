-- A row is a ranked bin of the part of the tally that is being worked on.
create or replace temp view ranked as from ranked_bins('tally')
