"""A matplotlib backend that shows a figure by making it a result."""

import contextlib
import io
import sys

import cloche_charts
import cloche_display
from matplotlib.backend_bases import FigureManagerBase
from matplotlib.backends.backend_agg import FigureCanvasAgg


class FigureManager(FigureManagerBase):
    def show(self):
        cloche_display.show(self.canvas.figure)


class FigureCanvas(FigureCanvasAgg):
    manager_class = FigureManager


def render(figure):
    """It closes the figure, which would else be shown again as the run ends."""
    try:
        png = io.BytesIO()
        figure.savefig(png, format="png", bbox_inches="tight")
        result = {"text": repr(figure), "png": cloche_display.encode(png.getvalue())}
        with contextlib.suppress(Exception):
            result["chart"] = cloche_display.plain(cloche_charts.describe(figure))
        return result
    finally:
        if "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close(figure)


def show(*args, **options):
    pyplot = sys.modules["matplotlib.pyplot"]
    for figure in [pyplot.figure(number) for number in pyplot.get_fignums()]:
        if figure.axes or figure.images or figure.texts or figure.artists:
            cloche_display.show(figure)
        else:
            pyplot.close(figure)
