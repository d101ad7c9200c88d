"""Those who are not driven by the caller: replayed, following their log, or generated."""
