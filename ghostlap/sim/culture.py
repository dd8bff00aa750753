"""How the simulator writes and reads numbers in the machine's culture, mistakes included."""

import re
from dataclasses import dataclass

_LARGEST_FLOAT32 = 3.4e38


@dataclass(frozen=True)
class Culture:
    decimal_mark: str = "."
    # Skipped when reading, which is how "0.25" becomes 25 in German.
    group_mark: str = ","
    minus: str = "-"
    negative_pattern: str = "{minus}{number}"

    def write(self, value: float) -> str:
        number = f"{abs(value):.4f}".replace(".", self.decimal_mark)
        return self.negative_pattern.format(minus=self.minus, number=number) if round(value, 4) < 0 else number

    def read(self, text: object) -> float | None:
        """None where the simulator would throw."""
        if not isinstance(text, str):
            return None
        sign, group, decimal = (
            f"[+{re.escape(self.minus)}]?",
            re.escape(self.group_mark),
            re.escape(self.decimal_mark),
        )
        if not re.fullmatch(rf"{sign}\d[\d{group}]*({decimal}\d*)?([eE]{sign}\d+)?", text.strip()):
            return None
        value = float(text.replace(self.group_mark, "").replace(self.decimal_mark, ".").replace(self.minus, "-"))
        return value if abs(value) < _LARGEST_FLOAT32 else None


# One for each form of number that the simulator's runtime knows.
CULTURES = {
    "en-US": Culture(),
    "de-DE": Culture(",", "."),
    "fr-FR": Culture(",", "\N{NO-BREAK SPACE}"),
    "ar-SA": Culture(negative_pattern="{number}{minus}"),
    "km-KH": Culture(negative_pattern="{minus} {number}"),
    "hr-HR": Culture(",", ".", negative_pattern="{minus} {number}"),
    "fa-IR": Culture("/", ",", negative_pattern="{number}{minus}"),
}
