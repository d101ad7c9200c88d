"""Sources in object storage: their addresses, their listings, and local copies for the readers."""
