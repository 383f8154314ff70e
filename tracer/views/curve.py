"""A loss curve, drawn with block characters."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from rich.console import Console, ConsoleOptions, RenderResult

from .output import text

HEIGHT, WIDTH = 8, 60


@dataclass(frozen=True)
class Curve:
    """Bars from 0. Where the values outnumber the columns, each column is the mean of a run of them."""

    values: Sequence[float]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        blocks, upright, corner, level = (" ...::###", *"|+-") if options.ascii_only else (" ▁▂▃▄▅▆▇█", *"│└─")
        count, room = len(self.values), max(min(WIDTH, options.max_width - 10), 1)
        bars = min(count, room)
        heights = [fmean(self.values[i * count // bars : (i + 1) * count // bars]) for i in range(bars)]
        top, thickness = max(heights), min(room // bars, 6)
        eighths = [max(round(8 * HEIGHT * height / top), 1) if height > 0 else 0 for height in heights]
        for row in reversed(range(HEIGHT)):
            mark = f"{top * (row + 1) / HEIGHT:.3g}" if (row + 1) % (HEIGHT // 2) == 0 else ""
            line = "".join(blocks[min(max(bar - 8 * row, 0), 8)] * thickness for bar in eighths)
            yield text(f"{mark:>8} {upright}").append(line, "cyan")
        yield text(f"{0:>8} {corner}{level * bars * thickness}")
        yield text(f"{1:>11}{count if count > 1 else '':>{max(bars * thickness - 1, 1)}}")
