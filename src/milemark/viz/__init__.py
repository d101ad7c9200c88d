"""Pictures of scenes, and the page that sums up a run."""
