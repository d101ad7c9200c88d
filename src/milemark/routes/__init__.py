"""Routes along the lane graph: matched to a log, or drawn at random."""
