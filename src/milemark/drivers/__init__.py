"""Whatever chooses the actions: the built-in drivers and users' planners."""
