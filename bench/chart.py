"""Draws Drover's speed over the peers' as an SVG of bars, each with its range over the rounds."""

import math
import statistics

COLOURS = ["#2f6fb3", "#e0952b", "#5a9e6f"]
LEFT, WIDTH, BAR = 110, 520, 18


def draw(ratios: dict[str, dict[str, list[float]]]) -> str:
    """`ratios` are by workload, then by peer."""
    most = math.ceil(max(max(values) for peers in ratios.values() for values in peers.values()) + 0.3)
    scale, y = WIDTH / most, 56
    parts = ['<text x="10" y="20" font-weight="bold">Output tokens per second, Drover over:</text>']
    for index, (name, colour) in enumerate(zip(next(iter(ratios.values())), COLOURS, strict=False)):
        parts.append(f'<rect x="{LEFT + index * 160}" y="30" width="12" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{LEFT + index * 160 + 18}" y="41">{name}</text>')
    for workload, peers in ratios.items():
        parts.append(f'<text x="{LEFT - 10}" y="{y + BAR + 4}" text-anchor="end">{workload}</text>')
        for values, colour in zip(peers.values(), COLOURS, strict=False):
            median, low, high = (
                statistics.median(values),
                LEFT + min(values) * scale,
                LEFT + max(values) * scale,
            )
            parts.append(
                f'<rect x="{LEFT}" y="{y}" width="{median * scale:.0f}" height="{BAR - 2}" fill="{colour}"/>'
            )
            parts.append(f'<path d="M{low:.0f} {y + BAR // 2 - 1}H{high:.0f}" stroke="black"/>')
            parts.append(f'<text x="{high + 6:.0f}" y="{y + 13}">{median:.2f}</text>')
            y += BAR
        y += 12
    parts.append(f'<path d="M{LEFT + scale:.0f} 50V{y - 6}" stroke="black" stroke-dasharray="3"/>')
    parts.append(f'<text x="{LEFT + scale:.0f}" y="{y + 8}" text-anchor="middle">equal</text>')
    size = f'width="{LEFT + WIDTH + 20}" height="{y + 20}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
