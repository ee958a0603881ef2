"""Copies of images and videos with their objects covered."""
