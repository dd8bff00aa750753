import math

# The page repeats itself twenty times a second, so this much silence means that it has gone.
TAKEOVER_EXPIRES_S = 0.3
# Presses this close together are one takeover.
_SAME_TAKEOVER_S = 2.0


class Takeover:
    """A person's steering from the page. It lasts only while the page keeps saying so."""

    def __init__(self) -> None:
        self._steering: float | None = None
        self._heard_s = self._last_steered_s = -math.inf
        self._page, self._order = "", -1.0

    def steering(self, now_s: float) -> float | None:
        return self._steering if now_s - self._heard_s < TAKEOVER_EXPIRES_S else None

    def hear(self, page: str, order: float, steering: float | None, now_s: float) -> bool:
        """None lets go. Returns whether this began a new takeover."""
        # Requests can overtake each other, and a late one must not undo a release.
        if page == self._page and order <= self._order:
            return False
        if page != self._page and self.steering(now_s) is not None:
            return False
        self._page, self._order, self._steering, self._heard_s = page, order, steering, now_s
        if steering is None:
            return False
        is_new, self._last_steered_s = now_s - self._last_steered_s > _SAME_TAKEOVER_S, now_s
        return is_new
