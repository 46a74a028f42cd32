"""Row sources: in memory, and on Dask."""
