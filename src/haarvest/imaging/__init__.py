"""Image files, grayscale, resize, integral images and channels."""

lazy from haarvest.imaging.files import read_image
lazy from haarvest.imaging.grayscale import convert_to_gray
lazy from haarvest.imaging.integral import compute_integral_image
lazy from haarvest.imaging.resize import resize_image

__all__ = ["compute_integral_image", "convert_to_gray", "read_image", "resize_image"]
