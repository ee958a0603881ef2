"""The HTML report of `haarvest compare`."""

from collections.abc import Mapping

import numpy as np

from haarvest.ensemble.comparison import NOISE_RATES, RESAMPLE_COUNT, BoostingCurves, Diagnostics, ErrorEstimate
from haarvest.files import PathLike
from haarvest.reports.page import write_page
from haarvest.reports.plots import COLORS, create_plot, embed_plot, format_log_axis

_SMALL_PLOT_SIZE = (5.4, 3.0)
_BAR_COLORS = {"error": "#1c2430", "bias": "#76828f", "variance": "#c4ccd4"}  # `COLORS` stand for classifiers.
_BAR_HEIGHT = 0.27
_QUANTILES = np.linspace(0, 1, 201)


def _plot_estimates(estimates: Mapping[str, ErrorEstimate]) -> str:
    with create_plot("Cross-validated error (%)", "", _SMALL_PLOT_SIZE) as axes:
        for (name, estimate), color in zip(estimates.items(), COLORS, strict=False):
            axes.plot([100 * estimate.low, 100 * estimate.high], [name, name], color=color)
            axes.plot([100 * estimate.error], [name], "o", color=color, clip_on=False)
        axes.set_xlim(left=0)
        axes.invert_yaxis()
        return embed_plot(axes)


def _plot_rounds(curves: BoostingCurves, baselines: Mapping[str, float], max_error: float) -> str:
    rounds = np.arange(1, len(curves.test_errors) + 1)
    marker = "o" if len(rounds) == 1 else None
    with create_plot("Rounds", "Error (%)", _SMALL_PLOT_SIZE) as axes:
        axes.plot(rounds, 100 * curves.test_errors, label="Test", marker=marker)
        axes.plot(rounds, 100 * curves.training_errors, label="Training", marker=marker)
        for (name, error), style in zip(baselines.items(), (":", "--"), strict=True):
            axes.axhline(100 * error, color=COLORS[-1], linestyle=style, linewidth=1, label=f"{name}, test")
        axes.set(xscale="log", ylim=(-2 * max_error, 105 * max_error))
        format_log_axis(axes.xaxis)
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, columnspacing=1, handlelength=1.6)
        return embed_plot(axes)


def _plot_margins(curves: BoostingCurves) -> str:
    with create_plot("Training margin", "Cumulative fraction (%)", _SMALL_PLOT_SIZE) as axes:
        for (count, margins), color in zip(curves.margins.items(), COLORS[2:], strict=False):
            label = "1 round" if count == 1 else f"{count:,} rounds"
            axes.plot(np.quantile(margins, _QUANTILES), 100 * _QUANTILES, color=color, label=label)
        axes.axvline(0, color=COLORS[-1], linewidth=1)
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
        return embed_plot(axes)


def _plot_bias_variance(diagnostics: Mapping[str, Diagnostics]) -> str:
    positions = np.arange(len(diagnostics))
    with create_plot("Fraction of the test samples (%)", "") as axes:
        for index, (field, color) in enumerate(_BAR_COLORS.items()):
            values = [100 * getattr(entry.bias_variance, field) for entry in diagnostics.values()]
            axes.barh(positions + (index - 1) * _BAR_HEIGHT, values, _BAR_HEIGHT, color=color, label=field.title())
        axes.set_yticks(positions, list(diagnostics))
        axes.invert_yaxis()
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
        return embed_plot(axes)


def _plot_noise(diagnostics: Mapping[str, Diagnostics]) -> str:
    percentages = 100 * np.array(NOISE_RATES)
    with create_plot("Wrong training labels (%)", "Test error (%)") as axes:
        for name, entry in diagnostics.items():
            axes.plot(percentages, 100 * np.array(entry.noise_errors), "o-", markersize=4, label=name)
        axes.set(xticks=percentages, ylim=(0, None))
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, columnspacing=1)
        return embed_plot(axes)


def write_comparison_report(
    path: PathLike,
    *,
    title: str,
    description: str,
    estimates: Mapping[str, ErrorEstimate],
    diagnostics: Mapping[str, Diagnostics],
    experiment_size: int,
) -> None:
    """Write one self-contained page. `diagnostics` were measured on `experiment_size` rows."""
    curves = {name: entry.curves for name, entry in diagnostics.items() if entry.curves}
    baselines = {name: entry.noise_errors[0] for name, entry in diagnostics.items() if name not in curves}
    max_error = max(0.01, *baselines.values(), *(entry.test_errors.max() for entry in curves.values()))
    write_page(
        path,
        "comparison.html",
        title=title,
        description=description,
        estimates=estimates,
        best_error=min(estimate.error for estimate in estimates.values()),
        estimate_plot=_plot_estimates(estimates),
        boosting_plots={
            name: (_plot_rounds(entry, baselines, max_error), _plot_margins(entry)) for name, entry in curves.items()
        },
        bias_variance_plot=_plot_bias_variance(diagnostics),
        noise_plot=_plot_noise(diagnostics),
        experiment_size=experiment_size,
        resample_count=RESAMPLE_COUNT,
    )
