import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ghostlap.files import writing
from ghostlap.samples.epochs import Epoch

_COLUMNS = 4
_TILE_WIDTH_PX = 300
_CAPTION_PX = 24
_GAP_PX = 6
_NEEDLE_DEG_AT_FULL_LOCK = 60


def draw_contact_sheet(epoch: Epoch, count: int, rng: np.random.Generator, path: Path) -> None:
    """The epoch's first pictures, each with its label as a needle and a number."""
    tiles = [_tile(epoch, index, rng) for index in range(min(count, len(epoch)))]
    step_x, step_y = (side + _GAP_PX for side in tiles[0].size)
    size = (_COLUMNS * step_x + _GAP_PX, -(-len(tiles) // _COLUMNS) * step_y + _GAP_PX)
    sheet = Image.new("RGB", size, "#14181f")
    for index, tile in enumerate(tiles):
        row, column = divmod(index, _COLUMNS)
        sheet.paste(tile, (_GAP_PX + column * step_x, _GAP_PX + row * step_y))
    with writing(path) as scratch:
        sheet.save(scratch)


def _tile(epoch: Epoch, index: int, rng: np.random.Generator) -> Image.Image:
    picture = Image.fromarray(epoch.draw(index, rng))
    width, height = _TILE_WIDTH_PX, _TILE_WIDTH_PX * picture.height // picture.width
    tile = Image.new("RGB", (width, height + _CAPTION_PX), "#14181f")
    tile.paste(picture.resize((width, height)))
    pen, steering = ImageDraw.Draw(tile), epoch.labels["steering"][index]
    angle, length = math.radians(steering * _NEEDLE_DEG_AT_FULL_LOCK), 0.7 * height
    pen.line([(width / 2, height), (width / 2, height - length)], "white", 1)
    tip = (width / 2 + length * math.sin(angle), height - length * math.cos(angle))
    pen.line([(width / 2, height), tip], "#3ddc84", 4)
    pen.text((4, 2), f"{steering:+.2f}", "white", ImageFont.load_default(16), stroke_width=2, stroke_fill="black")
    pen.text((4, height + 4), epoch.describe(index), "#c5cdd9", ImageFont.load_default(13))
    return tile
