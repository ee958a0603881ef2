"""Self-contained HTML pages. A template extends base.html; every value is escaped."""

import base64
import functools
import io
from typing import Any

lazy import jinja2
lazy from PIL import Image

from haarvest.files import PathLike, write_atomically


def encode_data_url(content: bytes, media_type: str) -> str:
    """Return `content` as a URL for the `src` of an `<img>`."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def embed_image(image: Image.Image) -> str:
    """Return `image` as a JPEG data URL, without metadata."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=88)
    return encode_data_url(buffer.getvalue(), "image/jpeg")


@functools.cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("haarvest.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["thousands"] = "{:,.0f}".format
    return environment


def write_page(path: PathLike, template_name: str, *, title: str, **values: Any) -> None:
    """Render templates/`template_name` with `values`, and write it atomically to `path`."""
    page = _get_environment().get_template(template_name).render(title=title, **values)
    # A file name that is not valid Unicode contains surrogates.
    write_atomically(path, page.encode(errors="replace"))
