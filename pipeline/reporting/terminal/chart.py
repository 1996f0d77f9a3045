"""An area chart drawn with block characters."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from rich.text import Text

from operators.compiled.arrays import FloatArray

AXIS_WIDTH = 11
_BLOCKS = " ▁▂▃▄▅▆▇█"


@dataclass(frozen=True)
class Chart:
    title: str
    colour: str
    starts_at_zero: bool = False

    def render_lines(self, values: FloatArray, height: int) -> Iterator[Text]:
        """Yield the title and `height` rows, with one column per value."""
        finite_values = values[np.isfinite(values)]
        if not len(finite_values):
            return
        low, high = 0.0 if self.starts_at_zero else finite_values.min(), finite_values.max()
        title = self.title, f"bold {self.colour}"
        yield Text.assemble(" " * AXIS_WIDTH, title, f"  {finite_values[-1]:.4g}")
        eighths = np.nan_to_num(1 + (values - low) / (high - low or 1) * (8 * height - 1)).round().astype(int)
        for row in reversed(range(height)):
            tick = f"{high:.4g}" if row == height - 1 else f"{low:.4g}" if row == 0 else ""
            blocks = "".join(_BLOCKS[level] for level in np.clip(eighths - 8 * row, 0, 8))
            yield Text.assemble((f"{tick:>{AXIS_WIDTH - 1}} ", "dim"), (blocks, self.colour))
