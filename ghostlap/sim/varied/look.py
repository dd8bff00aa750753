"""How a varied world looks: its materials, markings, barriers, plants, sky and light. Any look fits any land."""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from ghostlap.arrays import Floats, Image
from ghostlap.sim.scene import SKY_SLOPE
from ghostlap.sim.varied import land
from ghostlap.sim.varied.land import Land

# The materials. Those from GROUND on lie along the compass, and the others follow the road.
SURFACES = range(3)
LINE, CENTRE_LINE, KERB, KERB_STRIPE, GUTTER, SHOULDER, RUN_OFF, GROUND, OTHER_GROUND, ROCK, WATER = range(3, 14)
MATERIALS = WATER + 1
TEXTURE_PX = 128
# A plan is a piece of one half of the road, from its middle outward, with a material in each cell.
PLAN_LENGTH_M, PLAN_WIDTH_M = 12.0, 28.0
PLAN_ROWS, PLAN_COLUMNS_PER_M = 120, 25
BARRIER_LENGTH_M = 6.0
BARRIER_PX = (32, 128)
_SKY_PX = (128, 512)
_PROP_PX = 64

_GREENS = ((70, 100, 40), (40, 62, 30), (130, 140, 60), (175, 165, 95))
_EARTHS = ((150, 118, 82), (195, 172, 130), (100, 78, 58), (125, 122, 115), (70, 72, 66))
_PAINTS = ((235, 235, 230), (235, 235, 230), (220, 190, 70))
_HAZES = ((200, 215, 230), (170, 195, 225), (215, 200, 180), (120, 125, 135))
_BRIGHTS = ((205, 55, 45), (205, 55, 45), (30, 30, 30), (50, 80, 180), (225, 190, 50))


class Look:
    def __init__(self, world: Land, rng: Generator, tint: tuple[float, float, float] = (1, 1, 1)) -> None:
        """A varied world has its own sun and shadows, so the time of day only tints it."""
        self._rng = rng
        # Some worlds have natural colours and others have any, so that no colour means "road".
        self._oddness = rng.choice([0.03, 0.15, 0.7], p=(0.45, 0.35, 0.2))
        self.textures, self.texture_px_per_m = self._materials()
        self.plans = self._plans(world.track.theme.half_width_m)
        self.ragged_m = rng.choice([0, 0.03, 0.15])
        self.rock_from_steepness = rng.uniform(0.4, 1.6)
        self.patches_from = rng.uniform(-0.5, 1.5)
        self.stains, self.streaks = rng.uniform(0, 0.16), 0.2 * rng.random() ** 2
        self.barriers = np.vstack([self._barrier() for _ in range(land.BARRIER_STYLES)])
        self.props = [cv2.multiply(self._prop(kind), np.append(tint, 1.0)) for kind in land.PROP_KINDS]
        haze = self._colour(_HAZES)
        self.haze = haze * tint
        self.haze_per_m = 0.012 * rng.random() ** 3
        self.sky = cv2.multiply(cv2.cvtColor(self._sky(haze), cv2.COLOR_RGB2RGBA), np.append(tint, 1.0))

        self.casts_shadows = rng.random() < 0.72
        self.shadow_sharpness = rng.uniform(0.006, 0.04)
        shade = np.exp(rng.uniform(np.log(0.12), np.log(0.7))) * np.exp(rng.uniform(-0.05, 0.3) * np.array([-1, 0, 1]))
        sun = rng.uniform(0.75, 1.25) * np.exp(rng.normal(0, 0.06) * np.array([1, 0, -1]))
        # Red, green and blue, for each amount of sunlight from 0 to 2.
        self.light = np.clip(np.linspace(shade, 2 * sun - shade, 256) * 128 * tint, 0, 255).astype(np.uint8)[:, None]

    def _colour(self, usual: tuple[tuple[int, int, int], ...]) -> Floats:
        rng = self._rng
        if rng.random() < self._oddness:
            return rng.uniform(15, 240, 3)
        return np.minimum(usual[rng.integers(len(usual))] * np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.05, 3)), 255)

    def _grey(self, darkest: float, lightest: float) -> Floats:
        level = int(self._rng.uniform(darkest, lightest))
        return self._colour(((level, level, level),))

    def _texture(self, colour: Floats, roughness: float, tiled_share: float = 0.0) -> Image:
        rng = self._rng
        noises = tiling_noises()
        first, second = noises[rng.integers(len(noises), size=2)]
        mix = (0.8 * first + 0.6 * np.roll(second, rng.integers(TEXTURE_PX), axis=0)) * 40 + 128
        if rng.random() < tiled_share:
            # Cobbles, bricks or planks, with dark joints.
            height, width = 2 ** rng.integers(2, 5), 2 ** rng.integers(2, 8)
            blocks = rng.normal(0, 30, (TEXTURE_PX // height, TEXTURE_PX // width)).astype(np.float32)
            mix += blocks.repeat(height, axis=0).repeat(width, axis=1)
            mix[::height] = mix[:, ::width] = 20
        swing = roughness * rng.uniform(0.15, 1) * (1 + rng.normal(0, 0.12, 3))
        ramp = np.clip(colour * np.exp(np.linspace(-swing, swing, 256)), 0, 255).astype(np.uint8)
        return cv2.applyColorMap(np.clip(mix, 0, 255).astype(np.uint8), ramp[:, None])

    def _materials(self) -> tuple[Image, Floats]:
        """The textures one below another, with a blurred copy beside each for the distance, and their scales."""
        rng, colour = self._rng, self._colour
        road = colour(_EARTHS) if rng.random() < 0.1 else self._grey(45, 175)
        nature = _GREENS + _EARTHS
        textures = [
            self._texture(road, 0.7, 0.06),
            self._texture(road * rng.uniform(0.65, 1.4) * rng.uniform(0.94, 1.06, 3), 0.7, 0.1),
            self._texture(colour(_EARTHS), 1.0, 0.7),
            self._texture(colour(_PAINTS), 0.3),
            self._texture(colour(_PAINTS), 0.3),
            self._texture(self._grey(150, 245), 0.3),
            self._texture(colour(_BRIGHTS), 0.3),
            self._texture(road * rng.uniform(0.45, 1.1), 0.6),
            self._texture(self._grey(70, 220), 0.6, 0.2),
            self._texture(colour(_EARTHS), 0.8),
            self._texture(colour(_GREENS if rng.random() < 0.5 else nature), 1.3),
            self._texture(colour(nature), 1.3),
            self._texture(colour(_EARTHS if rng.random() < 0.6 else nature), 1.8, 0.05),
            self._texture(colour(((110, 150, 185), (60, 95, 110), (150, 170, 180))), 0.3),
        ]
        sharp = np.vstack(textures)
        px_per_m = rng.uniform(10, 40, MATERIALS)
        px_per_m[GROUND:] = np.exp(rng.uniform(np.log(2), np.log(20), MATERIALS - GROUND))
        blurred = np.vstack([cv2.blur(texture, (7, 7)) for texture in textures])
        return np.hstack([sharp, blurred]), px_per_m.astype(np.float32)

    def _plans(self, half_width_m: float) -> Image:
        """One for each surface and style of edge, one below another."""
        rng = self._rng
        columns = int(PLAN_WIDTH_M * PLAN_COLUMNS_PER_M)
        plans = np.full((len(SURFACES), land.EDGE_STYLES, PLAN_ROWS, columns), GROUND, np.uint8)

        def paint(plan: Image, material: int, from_m: float, width_m: float, dashes: int = 1, share: float = 1) -> None:
            rows = np.arange(PLAN_ROWS) * dashes / PLAN_ROWS % 1 < share
            start, stop = (round(edge_m * PLAN_COLUMNS_PER_M) for edge_m in (from_m, from_m + width_m))
            plan[..., rows, start:stop] = material

        for surface in SURFACES:
            paint(plans[surface], surface, 0, half_width_m)
        # The last surface is a bridge's deck, which is often bare.
        marked = plans[: rng.integers(2, 4)]
        if rng.random() < 0.5:
            dashes = (int(rng.integers(1, 7)), rng.uniform(0.3, 0.7) if rng.random() < 0.75 else 1)
            paint(marked, CENTRE_LINE, 0.08 * (rng.random() < 0.2), rng.uniform(0.05, 0.15), *dashes)
            if rng.random() < 0.15:
                # More lanes, so that not every line is the middle or the edge.
                paint(marked, LINE, half_width_m / 2, 0.12, dashes[0], 0.4)
        if rng.random() < 0.12:
            # A joint, a repair or a painted bar lies across the road.
            paint(marked, rng.choice([GUTTER, SURFACES[1], LINE]), 0, half_width_m, 1, rng.uniform(0.01, 0.1))
        line_share = rng.choice([0, 0.7, 1], p=(0.25, 0.25, 0.5))
        kerb_share = rng.uniform(-0.3, 0.7)
        sameness = rng.random()
        inset_m = 0.6 * rng.random() ** 2
        line_m = rng.uniform(0.08, 0.28)
        for style in range(land.EDGE_STYLES):
            plan = marked[:, style]
            edge_m = half_width_m
            if style and sameness > 0.8:
                plan[:] = marked[:, 0]
                continue
            if style == land.EDGE_STYLES - 1 and rng.random() < 0.6:
                # An opening, where nothing but the change of surface shows the edge.
                paint(plan, RUN_OFF, edge_m, rng.uniform(3, 12))
                continue
            if rng.random() < 0.25:
                paint(plan, GUTTER, edge_m - 0.4, 0.4)
            if rng.random() < line_share:
                paint(plan, LINE, edge_m - inset_m - line_m, line_m, 3, 1 if rng.random() < 0.92 else 0.5)
            if rng.random() < kerb_share:
                width_m = rng.uniform(0.3, 1.2)
                paint(plan, KERB, edge_m, width_m)
                paint(plan, KERB_STRIPE, edge_m, width_m, int(rng.integers(3, 13)), 0.5 * (rng.random() < 0.7))
                edge_m += width_m
            for material, share, widest_m in ((SHOULDER, 0.3, 1.6), (RUN_OFF, 0.35, 3.5)):
                if rng.random() < share:
                    paint(plan, material, edge_m, width_m := rng.uniform(0.2, widest_m))
                    edge_m += width_m
            if rng.random() < 0.15:
                # Another road runs alongside.
                edge_m += rng.uniform(0.6, 3)
                paint(plan, SURFACES[0], edge_m, 2 * half_width_m)
                paint(plan, LINE, edge_m + inset_m, line_m * (line_share > 0))
        return plans.reshape(-1, columns)

    def _barrier(self) -> Image:
        """A wall, a hedge, or rails on posts. The fourth channel is 0 where one can see through."""
        rng = self._rng
        (height, width) = BARRIER_PX
        kind = rng.choice(["wall", "hedge", "rails"], p=(0.45, 0.1, 0.45))
        colour = self._colour(_GREENS if kind == "hedge" else _EARTHS) if rng.random() < 0.4 else self._grey(30, 230)
        picture = self._texture(colour, 0.5 if kind == "rails" else 1.3, 0.5 * (kind == "wall"))[:height]
        row, column = np.indices(BARRIER_PX)
        if rng.random() < 0.2:
            picture[(column + rng.integers(2) * row) // 2 ** rng.integers(3, 6) % 2 == 0] = self._colour(_BRIGHTS)
        solid = np.ones(BARRIER_PX, bool)
        if kind == "hedge":
            solid = row > 5 + 3 * tiling_noises()[3, rng.integers(TEXTURE_PX)]
        elif kind == "rails":
            bars = row % (height // rng.integers(1, 4)) < rng.uniform(2, 12)
            solid = bars | (column % (width // 2 ** rng.integers(1, 4)) < rng.uniform(2, 6))
        else:
            picture[: rng.integers(5)] = self._grey(30, 230)
        return np.dstack([picture, solid.view(np.uint8)])

    def _prop(self, kind: int) -> Image:
        rng = self._rng
        solid = np.zeros((_PROP_PX, _PROP_PX), np.uint8)
        is_plant = kind in (land.TREE, land.OTHER_TREE) or (kind == land.BUSH and rng.random() < 0.6)
        colour = self._colour(_GREENS[:3] if is_plant else _PAINTS + _EARTHS[2:] if kind == land.POST else _EARTHS)
        picture = self._texture(colour, 1.8 if is_plant else 0.9, 0.5 * (kind == land.BOX))[:_PROP_PX, :_PROP_PX].copy()
        if kind == land.OVERPASS:
            solid[: rng.integers(8, 22)] = solid[:, :5] = solid[:, -5:] = 1
        elif kind in (land.POST, land.BOX):
            head = rng.integers(8, 40)
            solid[:head] = solid[:, 22:42] = 1
            solid[head:] |= rng.random() < 0.5
            if rng.random() < 0.6:
                picture[rng.integers(6) : head // 2 + 4] = self._colour(_BRIGHTS)
        else:
            turn_rad = np.linspace(0, 2 * np.pi, 28, endpoint=False)
            reach = rng.uniform(rng.uniform(0.2, 0.9), 1, len(turn_rad))
            tall = 60 if kind == land.BUSH else rng.uniform(12, 30)
            rows = tall * (1 - reach * np.cos(turn_rad))
            columns = 32 + 32 * reach * np.sin(turn_rad) * (rows / tall / 2) ** rng.choice([0, 0.7])
            cv2.fillPoly(solid, [np.column_stack([columns, rows]).astype(np.int32)], 1)
            picture[solid == 0] = self._colour(_EARTHS) * 0.6
            solid[int(tall) :, 30:34] = 1
        return np.dstack([cv2.convertScaleAbs(picture, alpha=rng.uniform(0.35, 1.1)), solid])

    def _sky(self, haze: Floats) -> Image:
        """All the way round, with clouds and distant hills."""
        rng = self._rng
        (height, width) = _SKY_PX
        slope = np.linspace(SKY_SLOPE, -SKY_SLOPE, height, dtype=np.float32)[:, None]
        zenith = self._colour(((80, 125, 200), (120, 160, 215), (170, 175, 185), (40, 50, 80)))
        clouds = cv2.resize(tiling_noises()[rng.integers(3, 6)], (width, height))
        paleness = np.clip(1 - slope * rng.uniform(1.5, 5) + rng.uniform(0, 0.4) * clouds, 0, 1)
        ramp = np.linspace(zenith, haze, 256).astype(np.uint8)[:, None]
        sky = cv2.applyColorMap(cv2.convertScaleAbs(paleness, alpha=255), ramp)
        for rise in sorted(0.35 * rng.random(2) ** 2, reverse=True):
            skyline = rise * (1 + 0.4 * clouds[rng.integers(height)])
            colour = haze + rng.uniform(0.4, 1) * (self._colour(_GREENS + _EARTHS) - haze)
            cv2.copyTo(np.tile(self._texture(colour, 0.8), (1, 4, 1)), (slope < skyline).view(np.uint8), sky)
        return sky


@cache
def tiling_noises() -> Floats:
    """Squares of noise that join up at their edges, from fine to coarse and then streaked. Their deviation is 1."""
    rng = np.random.default_rng(0)
    waves = np.fft.fftfreq(TEXTURE_PX)
    noises = []
    # How fast the short waves fade, and how much longer than wide the grain is.
    for fading, stretch in ((0, 1), (0.5, 1), (0.9, 1), (1.3, 1), (1.7, 1), (2.2, 1), (1, 8), (1, 0.2), (0.7, 1)):
        strength = (np.hypot(waves, stretch * waves[:, None]) + 0.015) ** -fading
        noise = np.fft.ifft2(strength * np.exp(2j * np.pi * rng.random(strength.shape))).real
        noises.append((noise - noise.mean()) / noise.std())
    return np.array(noises, np.float32)
