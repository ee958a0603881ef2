"""Many images: tasks on threads or Dask, journals, result files and image outputs."""

lazy from haarvest.batch.detect import BatchSummary, detect_files
lazy from haarvest.batch.images import ImageResult, detect_many

__all__ = ["BatchSummary", "ImageResult", "detect_files", "detect_many"]
