"""Many images: tasks on threads or Dask, journals, result files and image outputs."""
