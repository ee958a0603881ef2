"""Skin color models, the regions of a skin mask, and the skin pre-filter for face detection."""

lazy from haarvest.skin.model import SkinModel
lazy from haarvest.skin.prefilter import compute_search_mask
lazy from haarvest.skin.regions import SkinRegion, find_regions

__all__ = ["SkinModel", "SkinRegion", "compute_search_mask", "find_regions"]
