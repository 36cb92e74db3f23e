"""The data behind a matplotlib figure. What is not plainly of one kind is "unknown"."""

import re

from matplotlib.category import StrCategoryFormatter
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.dates import num2date
from matplotlib.patches import PathPatch, Wedge


def name_of(artist, fallback):
    label = str(artist.get_label() or "_")
    return fallback if label.startswith("_") else label


def labels(axes, flipped=False):
    texts = [axes.get_xlabel(), axes.get_ylabel()]
    found = {}
    for side, text in zip("yx" if flipped else "xy", texts):
        unit = re.search(r"\s\(([^()]+)\)|\[([^][]+)\]", text)
        found[side + "_label"] = text or None
        found[side + "_unit"] = unit and (unit[1] or unit[2])
    return found


def scale_of(axis):
    converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
    kind = type(converter).__name__
    if isinstance(axis.get_major_formatter(), StrCategoryFormatter) or "Category" in kind:
        return "categorical"
    return "datetime" if "Date" in kind or "Period" in kind else axis.get_scale()


def reader(axis):
    """From a position on an axis to the value that it stands for."""
    scale = scale_of(axis)
    if scale == "categorical":
        return lambda position: StrCategoryFormatter(axis.units._mapping)(position)
    if scale == "datetime" and hasattr(axis.axes, "freq"):  # pandas counts periods
        from pandas import Period

        return lambda at: Period(ordinal=int(at), freq=axis.axes.freq).start_time.isoformat()
    if scale == "datetime":
        return lambda position: num2date(position).isoformat()
    return float


def tick_labels(axis):
    return [label.get_text() for label in axis.get_majorticklabels()]


def label_at(axis, position):
    """The text of the tick that something stands by, or else where it stands."""
    ticks = zip(axis.get_majorticklocs(), tick_labels(axis))
    nearest, text = min(ticks, key=lambda tick: abs(tick[0] - position), default=(None, ""))
    named = "Scalar" not in type(axis.get_major_formatter()).__name__
    near = text and abs(nearest - position) <= (0.5 if named else 1e-9)
    return text if near else str(reader(axis)(round(position, 9)))


def points_chart(axes, kind, series):
    chart = {"type": kind, **labels(axes)}
    x_value, y_value = reader(axes.xaxis), reader(axes.yaxis)
    for side, axis, value in ("x", axes.xaxis, x_value), ("y", axes.yaxis, y_value):
        chart[side + "_scale"] = scale_of(axis)
        chart[side + "_ticks"] = [value(tick) for tick in axis.get_majorticklocs()]
        chart[side + "_tick_labels"] = tick_labels(axis)
    chart["elements"] = [
        {
            "label": name_of(artist, f"{'Line' if kind == 'line' else 'Group'} {number}"),
            "points": [(x_value(x), y_value(y)) for x, y in points],
        }
        for number, (artist, points) in enumerate(series)
    ]
    return chart


def bar_chart(axes, groups):
    flipped = getattr(groups[0], "orientation", None) == "horizontal"
    elements = [
        {
            "label": label_at(axes.yaxis, bar.get_y() + bar.get_height() / 2)
            if flipped
            else label_at(axes.xaxis, bar.get_x() + bar.get_width() / 2),
            "group": name_of(group, f"Group {number}"),
            "value": float(bar.get_width() if flipped else bar.get_height()),
        }
        for number, group in enumerate(groups)
        for bar in group
    ]
    return {"type": "bar", **labels(axes, flipped), "elements": elements}


def pie_chart(wedges):
    # Matplotlib computes the angles in single precision.
    elements = [
        {
            "label": str(wedge.get_label()),
            "angle": round(float(abs(wedge.theta2 - wedge.theta1)), 4),
            "radius": float(wedge.r),
        }
        for wedge in wedges
    ]
    return {"type": "pie", "elements": elements}


def read_boxes(axes, lines, along):
    """boxplot() draws for each: a box, two whiskers, two caps, a median and the outliers. Values go
    along one coordinate. Gives nothing unless all the lines fit that."""
    filled = [patch for patch in axes.patches if isinstance(patch, PathPatch)]
    size = 6 if filled else 7
    if not lines or len(lines) % size or len(filled) not in (0, len(lines) // size):
        return []
    boxes = []
    for at in range(0, len(lines), size):
        *strokes, outliers = [line.get_xydata() for line in lines[at + size - 6 : at + size]]
        if any(len(stroke) != 2 for stroke in strokes):
            return []
        low, high, low_cap, high_cap, median = [stroke[:, along] for stroke in strokes]
        if not (all(low_cap == low[1]) and all(high_cap == high[1]) and median[0] == median[1]):
            return []
        numbers = low[1], low[0], median[0], high[0], high[1]
        box = dict(zip(("min", "first_quartile", "median", "third_quartile", "max"), numbers))
        box["label"] = label_at(axes.xaxis if along else axes.yaxis, strokes[0][0, 1 - along])
        boxes.append(dict(box, outliers=outliers[:, along]))
    return boxes


def classify(axes):
    # Lines such as axhline() draws are in other coordinates than the data's.
    lines = [line for line in axes.lines if line.get_transform() == axes.transData]
    bars = [each for each in axes.containers if isinstance(each, BarContainer)]
    dots = [each for each in axes.collections if isinstance(each, PathCollection)]
    if axes.name != "rectilinear" or axes.images:
        return None
    if axes.patches and all(isinstance(patch, Wedge) for patch in axes.patches):
        return pie_chart(axes.patches)
    for along in 1, 0:
        boxes = read_boxes(axes, lines, along)
        if boxes:
            return {"type": "box_and_whisker", **labels(axes, not along), "elements": boxes}
    if bars and not lines and not dots:
        return bar_chart(axes, bars)
    if lines and not bars and not dots:
        return points_chart(axes, "line", [(line, line.get_xydata()) for line in lines])
    if dots and not bars and not lines:
        return points_chart(axes, "scatter", [(each, each.get_offsets()) for each in dots])
    return None


def describe(figure):
    title = figure._suptitle.get_text() if figure._suptitle else None
    charts = [
        dict(classify(axes) or {"type": "unknown", "elements": []}, title=axes.get_title() or None)
        for axes in figure.axes
        if axes.get_label() != "<colorbar>"
    ]
    if len(charts) == 1:
        return dict(charts[0], title=charts[0]["title"] or title)
    return {"type": "superchart" if charts else "unknown", "title": title, "elements": charts}
