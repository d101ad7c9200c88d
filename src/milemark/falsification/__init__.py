"""The search for a driver's avoidable crashes. docs/search.md defines what counts as one."""
