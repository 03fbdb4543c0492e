"""The overview's charts, as SVG."""

from base64 import b64encode
from typing import Any

import pygal
from pygal.style import Style

from cabine.console.wording import Wording
from cabine.pix import brasilia
from cabine.pix.time import MINUTE
from cabine.service.lane import Json

_STYLE = Style(
    background="transparent",
    plot_background="transparent",
    foreground="#44515c",
    foreground_strong="#1b262f",
    foreground_subtle="#c9d1d8",
    colors=("#0f766e", "#2563eb", "#b91c1c", "#b45309"),
    font_family="system-ui, sans-serif",
    label_font_size=13,
    major_label_font_size=13,
    legend_font_size=14,
    opacity=".9",
)


def _chart(kind: Any, overview: Json, series: dict[str, list[Any]], top: float) -> str:
    """Draws one chart, as a data URL. An image cannot run a script, whatever is in it."""
    minutes = range(len(overview["per_minute"]["outgoing"]))
    labels = [brasilia.local(overview["first_minute_at"] + index * MINUTE).strftime("%H:%M") for index in minutes]
    chart = kind(
        style=_STYLE, js=[], width=620, height=230, margin=10, range=(0, top), max_scale=5, order_min=0, dots_size=2
    )
    chart.config(x_labels=labels, x_labels_major_every=5, show_minor_x_labels=False, truncate_label=-1)
    chart.config(legend_at_bottom=True, legend_at_bottom_columns=3, truncate_legend=-1, no_data_text="")
    for name, values in series.items():
        chart.add(name, values)
    return "data:image/svg+xml;base64," + b64encode(chart.render()).decode()


def draw(overview: Json, words: Wording) -> dict[str, str]:
    return {"rates": _rates(overview, words), "latency": _latency(overview, words)}


def _rates(overview: Json, words: Wording) -> str:
    rates = {words.word(name): counts for name, counts in overview["per_minute"].items()}
    busiest = max(map(sum, zip(*rates.values(), strict=True)))
    return _chart(pygal.StackedBar, overview, rates, top=max(5, busiest))


def _latency(overview: Json, words: Wording) -> str:
    """Draws each level as a share of its own target, so that one line at 100 stands for all of BCB's."""
    shares: dict[str, list[Any]] = {
        f"{words.word(level['name'])} p{level['percentile']}": [
            None if each is None else round(100 * each / level["target_ms"]) for each in level["by_minute"]
        ]
        for level in overview["service_levels"]
        if level["percentile"] == 95
    }
    shares[words("BCB's target")] = [100] * len(overview["per_minute"]["outgoing"])
    highest = max(share or 0 for line in shares.values() for share in line)
    return _chart(pygal.Line, overview, shares, top=max(120, highest))
