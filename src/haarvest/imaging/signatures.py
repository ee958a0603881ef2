"""Stores the signature of `haarvest.overwrite` in each image format."""

from typing import Any

lazy from PIL import PngImagePlugin

from haarvest.overwrite import format_signature

_TEXT_OPTIONS = {"JPEG": "comment", "JPEG2000": "comment", "MPO": "comment", "TGA": "id_section", "TIFF": "description"}
_XMP_TEMPLATE = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:CreatorTool="{}"/>'
    "</rdf:RDF></x:xmpmeta>"
)


def create_save_options(format_name: str, command: str) -> dict[str, Any]:
    """Return Pillow's options that store the signature; none for the formats that `add_comment` handles."""
    signature = format_signature(command)
    if format_name == "PNG":
        chunks = PngImagePlugin.PngInfo()
        chunks.add_text("Comment", signature)
        return {"pnginfo": chunks}
    if format_name in ("AVIF", "HEIF", "WEBP"):
        return {"xmp": _XMP_TEMPLATE.format(signature).encode()}
    return {_TEXT_OPTIONS[format_name]: signature.encode()} if format_name in _TEXT_OPTIONS else {}


def add_comment(content: bytes, format_name: str, command: str) -> bytes:
    """Return an encoded GIF, PPM or BMP image with the signature, and any other unchanged."""
    signature = format_signature(command).encode()
    if format_name == "GIF":  # A comment extension, before the trailer byte.
        return b"%b!\xfe%c%b\0;" % (content[:-1], len(signature), signature)
    if format_name == "PPM":
        return b"%b\n# %b%b" % (content[:2], signature, content[2:])
    return content + signature if format_name == "BMP" else content  # BMP has no field for text.
