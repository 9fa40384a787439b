-- A row is a ranked bin of the part of the tally that is being worked on.
from ranked_bins('tally')
