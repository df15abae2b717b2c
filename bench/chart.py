"""Draws speed-ups as bars."""

import math
from html import escape

LEFT, WIDTH, ROW, TOP = 130, 440, 28, 40


def bars(title: str, ratios: dict[str, float]) -> str:
    """An SVG picture, with a line at each whole ratio and a darker one at 1."""
    most = math.ceil(max(ratios.values()))
    bottom = TOP + ROW * len(ratios)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 60}"'
        f' height="{bottom + 30}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="22" font-weight="bold">{escape(title)}</text>',
    ]
    for row, (name, ratio) in enumerate(ratios.items()):
        y, length = TOP + ROW * row, WIDTH * ratio / most
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 18}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LEFT}" y="{y + 4}" width="{length:.0f}" height="20" fill="#6fa8dc"/>',
            f'<text x="{LEFT + length + 6:.0f}" y="{y + 18}">{ratio:.2f}</text>',
        ]
    for tick in range(most + 1):
        x, opacity = LEFT + WIDTH * tick // most, 0.8 if tick == 1 else 0.15
        parts += [
            f'<path d="M{x} {TOP}V{bottom}" stroke="black" opacity="{opacity}"/>',
            f'<text x="{x}" y="{bottom + 18}" text-anchor="middle">{tick}x</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
