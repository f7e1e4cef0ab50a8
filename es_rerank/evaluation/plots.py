"""A report's plots, as SVG."""

from collections.abc import Sequence
from html import escape

_WIDTH = 440
_ROW = 26
_LABEL = 110
_VALUE = 60


def bars(values: Sequence[tuple[str, float]], number_format: str) -> str:
    """One horizontal bar for each name, from zero."""
    scale = (_WIDTH - _LABEL - _VALUE) / (max(value for _, value in values) or 1)
    shapes = []
    for row, (name, value) in enumerate(values):
        top, length = row * _ROW, value * scale
        shapes.append(
            f'<text x="{_LABEL - 8}" y="{top + 16}" text-anchor="end">{escape(name)}</text>'
            f'<rect class="{"bar" if row else "baseline"}" x="{_LABEL}" y="{top + 3}" '
            f'width="{length:.1f}" height="{_ROW - 8}" rx="2"/>'
            f'<text x="{_LABEL + length + 6:.1f}" y="{top + 16}">{value:{number_format}}</text>'
        )
    return _svg(_WIDTH, len(values) * _ROW, shapes)


def waterfall(changes: Sequence[float]) -> str:
    """One upright bar for each query, from the largest gain to the largest loss."""
    width, height, left = 2 * _WIDTH, 170, 44
    high, low = max(*changes, 0.01), min(*changes, 0)
    scale, step = (height - 20) / (high - low), (width - left) / len(changes)
    zero = 10 + high * scale
    shapes = [
        f'<rect class="{"won" if change > 0 else "lost"}" x="{left + at * step:.2f}" '
        f'y="{zero - max(change, 0) * scale:.1f}" width="{step * 0.85:.2f}" '
        f'height="{abs(change) * scale:.1f}"/>'
        for at, change in enumerate(sorted(changes, reverse=True))
        if change
    ]
    shapes.append(f'<path class="axis" d="M{left} {zero:.1f}H{width}"/>')
    shapes += [
        f'<text x="{left - 6}" y="{zero - tick * scale + 4:.1f}" text-anchor="end">'
        f"{tick:.2f}</text>"
        for tick in (high, 0, low)
        if not tick or abs(tick) * scale > 12
    ]
    return _svg(width, height, shapes)


def _svg(width: int, height: int, shapes: list[str]) -> str:
    return f'<svg viewBox="0 0 {width} {height}" role="img">{"".join(shapes)}</svg>'
