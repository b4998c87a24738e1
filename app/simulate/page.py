"""One HTML page that reports on a simulation. It loads nothing and runs no script."""

import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import NamedTuple

from app.simulate.findings import Finding
from app.simulate.tables import CAVEAT, Report, Sections, heads, notes

_PENS = (
    ("#0072b2", "none"),
    ("#d55e00", "7 3"),
    ("#009e73", "2 3"),
    ("#cc79a7", "9 3 2 3"),
    ("#e69f00", "14 4"),
)
"""Colours by Okabe and Ito, and dashes, so that lines differ for every reader."""
_WIDTH, _HEIGHT, _MARGIN = 480, 200, 44
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
.plots { display: grid; gap: 1.5rem;
  grid-template-columns: repeat(auto-fit, minmax(min(26rem, 100%), 1fr)) }
figure { margin: 0 } figcaption { font-weight: 600 }
svg text { fill: currentColor; font-size: 12px } svg line { stroke: #8884 }
polyline { fill: none; stroke-width: 1.8 }
.legend span { margin-right: 1.5rem; white-space: nowrap }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .8rem; text-align: right } th:first-child { text-align: left }
th[scope=row] { font-weight: 400; padding-left: 1.6rem }
.findings p, dt { font-weight: 600 } .findings p, .findings ul { margin: .4rem 0 }
dd { margin: 0 0 .5rem 1.6rem }
tbody { border-top: 1px solid #8886 } .best { font-weight: 700; background: #0072b222 }
"""


class TimeAxis(NamedTuple):
    """The time that the plots cover."""

    length: float
    unit: str


def page(
    report: Report,
    labels: Mapping[str, str],
    axis: TimeAxis,
) -> str:
    """`labels` has the caption of each series in a scheduler's `timeline`."""
    title, summary = report.title, report.summary
    names = list(map(escape, heads(summary)))
    legend = (
        f'<span><svg width="32" height="10">{_stroke("0,5 32,5", turn)}</svg> {name}</span>'
        for turn, name in enumerate(names)
    )
    plots = (
        _plot(label, [each["timeline"][key] for each in summary["schedulers"]], axis)
        for key, label in labels.items()
    )
    terms = (f"<dt>{term}</dt><dd>{escape(words)}</dd>\n" for term, words in report.terms.items())
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Berth: {title}</title>
<style>{_STYLE}</style>
<h1>{title}</h1>
{"".join(f"<p>{escape(each)}</p>" for each in (CAVEAT, *notes(summary)))}
<h2>Summary</h2>
<div class="findings">{"".join(map(_finding, report.findings))}</div>
<h2>Over time</h2>
<p class="legend">{" ".join(legend)}</p>
<div class="plots">{"".join(plots)}</div>
<h2>Figures</h2>
<p>The best of each row is in bold.</p>
<table>
<thead><tr><th></th>{"".join(f'<th scope="col">{name}</th>' for name in names)}</tr></thead>
{"".join(_bodies(report.sections))}
</table>
<h2>Terms</h2>
<dl>{"".join(terms)}</dl>
</html>
"""


def _finding(finding: Finding) -> str:
    items = "".join(f"<li>{escape(each)}</li>\n" for each in finding.figures)
    return f"<p>{escape(finding.sentence)}</p>\n" + (items and f"<ul>{items}</ul>")


def _bodies(sections: Sections) -> Iterator[str]:
    for name, lines in sections:
        yield f'<tbody><tr><th scope="rowgroup">{escape(name)}</th></tr>\n'
        for line in lines:
            tags = ('<td class="best">' if each else "<td>" for each in line.best)
            row = "".join(f"{tag}{cell}</td>" for tag, cell in zip(tags, line.cells, strict=True))
            yield f'<tr><th scope="row">{escape(line.label)}</th>{row}</tr>\n'
        yield "</tbody>\n"


def _plot(label: str, series: Sequence[Sequence[float]], axis: TimeAxis) -> str:
    step = _round_step(max(map(max, series)) / 4)
    parts = []
    for tick in range(5):
        y = _HEIGHT * (1 - tick / 4)
        parts.append(f'<line x2="{_WIDTH}" y1="{y}" y2="{y}"/>')
        parts.append(f'<text x="-6" y="{y + 4}" text-anchor="end">{tick * step:g}</text>')
    for at in range(0, int(axis.length) + 1, math.ceil(axis.length / 6)):
        x, words = _WIDTH * at / axis.length, f"{at} {axis.unit}"
        parts.append(f'<text x="{x:.1f}" y="{_HEIGHT + 18}" text-anchor="middle">{words}</text>')
    for turn, values in reversed(list(enumerate(series))):
        points = (
            f"{_WIDTH * (at + 0.5) / len(values):.1f},{_HEIGHT * (1 - value / step / 4):.1f}"
            for at, value in enumerate(values)
        )
        parts.append(_stroke(" ".join(points), turn))
    box = f"{-_MARGIN} -10 {_WIDTH + _MARGIN + 20} {_HEIGHT + 36}"
    svg = f'<svg viewBox="{box}" role="img" aria-label="{label}, over time">{"".join(parts)}</svg>'
    return f"<figure><figcaption>{label}</figcaption>{svg}</figure>\n"


def _stroke(points: str, turn: int) -> str:
    colour, dashes = _PENS[turn]
    return f'<polyline points="{points}" stroke="{colour}" stroke-dasharray="{dashes}"/>'


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least or 1))
    return next(each * power for each in (1, 2, 2.5, 5, 10) if each * power >= least)
