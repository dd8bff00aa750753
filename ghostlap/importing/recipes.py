"""The preprocessing that public projects use, and about how often they do. The shares are estimates, not counts."""

from dataclasses import replace
from typing import Any

from ghostlap.geometry.camera import FRAME_HEIGHT_PX, FRAME_SHAPE, FRAME_WIDTH_PX
from ghostlap.importing.steps import stated_recipe
from ghostlap.samples.preprocessing import HUE_SPACES, IMAGENET, Preprocessing

RAW_FRAME = stated_recipe("none", FRAME_SHAPE).preprocessing
# The first row kept and the first not kept.
_CROPS = {
    (60, 135): 0.07, (0, 160): 0.12, (60, 140): 0.1, (50, 140): 0.1, (70, 135): 0.08, (70, 140): 0.05, (65, 135): 0.05,
    (55, 135): 0.05, (50, 135): 0.04, (40, 140): 0.04, (32, 135): 0.04, (50, 130): 0.04, (20, 140): 0.02,
    (80, 140): 0.02, (40, 160): 0.02, (60, 160): 0.02, (80, 160): 0.01,
}  # fmt: skip
_CROPS_AT_NVIDIAS_SIZE = {(60, 135): 0.2}
# By the number of channels that the model takes: a colour space, and the channel that is kept of it.
_COLOURS: dict[int, dict[tuple[str, int | None], float]] = {
    3: {
        ("rgb", None): 0.55, ("yuv", None): 0.2, ("old-yuv", None): 0.1, ("bgr", None): 0.05, ("hsv", None): 0.06,
        ("hls", None): 0.025, ("bgr-hsv", None): 0.01, ("ycrcb", None): 0.005,
    },
    1: {
        ("grey", None): 0.45, ("hsv", 1): 0.3, ("hls", 2): 0.1, ("hsv", 2): 0.03, ("hsv", 0): 0.01, ("yuv", 1): 0.02,
        ("yuv", 2): 0.02, ("rgb", 0): 0.03, ("rgb", 1): 0.02, ("rgb", 2): 0.02,
    },
}  # fmt: skip
_SCALES: dict[Any, float] = {
    ((1.0,), (0.0,)): 0.5,
    ((1 / 255,), (0.0,)): 0.24,
    ((1 / 255,), (-0.5,)): 0.12,
    ((1 / 127.5,), (-1.0,)): 0.12,
    (IMAGENET["gain"], IMAGENET["bias"]): 0.02,
}
# One video course teaches this, and it is as common as all other recipes for NVIDIA's size of picture together.
COURSE_RECIPE = stated_recipe("crop 60:135, yuv, blur 3, resize 66x200, x/255", None).preprocessing
_COURSE_SHARE, _RAW_FRAME_SHARE, _AREA_SHARE, _SAME_SHAPE_SHARE = 1.0, 0.95, 0.25, 0.15
_SAME_SHAPE_TOPS = (60, 70, 65, 55, 50, 45, 40, 30, 75, 80)
_NARROWEST_UNSCALED_PX = 260


class KnownRecipes:
    """For a model that takes pictures of one shape."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        height, width, _ = shape
        self._shape, self._crops = shape, dict(_CROPS)
        if shape == COURSE_RECIPE.input_shape:
            self._crops |= _CROPS_AT_NVIDIAS_SIZE
        # A picture that is nearly as wide as the frame was most likely cropped and not resized.
        margin = FRAME_WIDTH_PX - width if _NARROWEST_UNSCALED_PX <= width < FRAME_WIDTH_PX else 0
        self._plain = Preprocessing(
            height_px=height, width_px=width, crop_left_px=margin // 2, crop_right_px=margin - margin // 2
        )
        shrinking, rest = divmod(FRAME_WIDTH_PX - margin, width)
        if not rest and 16 <= (rows := height * shrinking) <= FRAME_HEIGHT_PX:
            # These crops keep the shapes of things. At the frame's own width, hardly any other is used.
            self._crops = {crop: share / (10 if shrinking == 1 else 1) for crop, share in _CROPS.items()}
            self._crops = {} if shape[:2] == FRAME_SHAPE[:2] else self._crops
            tops = (*_SAME_SHAPE_TOPS, 135 - rows, 140 - rows, FRAME_HEIGHT_PX - rows)
            self._crops |= {
                (top, top + rows): _CROPS.get((top, top + rows), 0) + _SAME_SHAPE_SHARE
                for top in tops
                if 0 <= top <= FRAME_HEIGHT_PX - rows
            }

    @property
    def crops(self) -> list[tuple[int, int]]:
        """The likeliest first."""
        return sorted(self._crops, key=lambda crop: -self._crops[crop])

    @property
    def tones(self) -> list[Preprocessing]:
        """Every colour and scale."""
        tones: list[dict[str, Any]] = [
            {"colour": colour, "channel": channel, "colour_first": colour in HUE_SPACES, "gain": gain, "bias": bias}
            for colour, channel in _COLOURS[self._shape[2]]
            for gain, bias in _SCALES
            if len(gain) == 1 or (colour, channel) == ("rgb", None)
        ]
        return [replace(self._plain, **tone) for tone in tones]

    def cropped(self, preprocessing: Preprocessing, rows: tuple[int, int]) -> Preprocessing:
        cropped = replace(preprocessing, crop_top_px=rows[0], crop_bottom_px=FRAME_HEIGHT_PX - rows[1], blur_px=1)
        return COURSE_RECIPE if cropped == replace(COURSE_RECIPE, blur_px=1) else cropped

    def share(self, it: Preprocessing) -> float:
        """About how common it is among the models of this shape."""
        if it == RAW_FRAME:
            return _RAW_FRAME_SHARE
        if it == COURSE_RECIPE:
            return _COURSE_SHARE
        crop = self._crops[it.kept[0].start, it.kept[0].stop] / sum(self._crops.values())
        share = crop * _COLOURS[self._shape[2]][it.colour, it.channel] * _SCALES[it.gain, it.bias]
        return share * (_AREA_SHARE if it.by_area else 1) * (1 - _RAW_FRAME_SHARE if self._shape == FRAME_SHAPE else 1)
