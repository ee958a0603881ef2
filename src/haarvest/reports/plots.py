"""Matplotlib figures in the reports' style, embedded as SVG. They use neither pyplot nor a GUI backend."""

import contextlib
import io
import warnings
from collections.abc import Iterator

lazy import matplotlib.style
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from haarvest.reports.page import encode_data_url

# Okabe and Ito's palette, which is distinct under color blindness.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#8a94a0",
    "axes.grid": True,
    "axes.prop_cycle": f"cycler(color={list(COLORS)})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9.5,
    "grid.color": "#e6e9ed",
    "legend.edgecolor": "none",
    "lines.linewidth": 1.8,
    "svg.fonttype": "none",
    "svg.hashsalt": "haarvest",
    "text.parse_math": False,  # A name with dollar signs stays text. Log axes need `format_log_axis`.
}


@contextlib.contextmanager
def create_plot(x_label: str, y_label: str, size: tuple[float, float] = (5.4, 3.6)) -> Iterator[Axes]:
    """Yield the axes of a new figure of `size` inches. Draw on it and call `embed_plot` inside the block."""
    with matplotlib.style.context(["default", _STYLE]):
        yield Figure(size, layout="constrained").add_subplot(xlabel=x_label, ylabel=y_label)


def format_log_axis(axis: matplotlib.axis.Axis) -> None:
    """Label a logarithmic `axis` with plain numbers."""
    axis.set_major_formatter(lambda value, _: f"{value:,.0f}" if value >= 1 else f"{value:g}")
    axis.set_minor_formatter(lambda _value, _position: "")


def embed_plot(axes: Axes) -> str:
    """Return the figure of `axes` as a data URL for the `src` of an `<img>`."""
    buffer = io.BytesIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text, with its own fonts.
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return encode_data_url(buffer.getvalue(), "image/svg+xml")
