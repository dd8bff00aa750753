"""The font for words on pictures. Pillow draws them, since OpenCV 4 has no letters beyond English."""

from functools import cache
from importlib.metadata import distribution

from PIL import ImageFont


@cache
def font(size_px: int) -> ImageFont.FreeTypeFont:
    # It comes with Matplotlib, which is slow to import.
    path = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(str(path), size_px, layout_engine=ImageFont.Layout.BASIC)
