"""The search for a driver's avoidable crashes. docs/searching.md defines what counts as one."""
