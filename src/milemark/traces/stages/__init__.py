"""The stages of a workspace of traces. Their names must stay, as those in `milemark.stages`."""
