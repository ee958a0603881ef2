"""Copies of images and videos with their objects covered."""

lazy from haarvest.redaction.redactor import RedactionResult, Redactor

__all__ = ["RedactionResult", "Redactor"]
