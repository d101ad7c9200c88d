"""Running batches of work on local processes or on Dask."""
