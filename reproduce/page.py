"""What the experiments share: checks, and the pieces of a Markdown page."""

import math
import re

from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#666666"


class NotReproduced(Exception):
    """A result contradicts what the page says of it."""


def require(holds, statement):
    if not holds:
        raise NotReproduced(f"the page says that {statement}, and this run found otherwise")


def fill(template, fields):
    """Put text in place of each ``<<name>>``, and a link in place of each figure's."""

    def text_of(match):
        value = fields[match[1]]
        if isinstance(value, Figure):
            return f"![{value.get_label()}](images/{picture_name(match[1])})"
        return f"{value:,}" if isinstance(value, int) else value

    return re.sub(r"<<(\w+)>>", text_of, template)


def picture_name(field):
    return f"paper-{field.replace('_', '-')}.png"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def at_most(error):
    """The next power of ten, so that the page does not change with the last bits."""
    return f"$10^{{{math.ceil(math.log10(max(error, 1e-12)))}}}$"


def latex(matrix):
    rows = r" \\ ".join(" & ".join(f"{value:.3g}" for value in row) for row in matrix)
    return rf"\begin{{pmatrix}} {rows} \end{{pmatrix}}"


def figure(description, panels=1, **shared):
    """The description is the picture's alternative text."""
    made = Figure(figsize=(2.5 + 3.5 * panels, 3.4), dpi=130, layout="constrained")
    made.set_label(description)
    axes = made.subplots(1, panels, **shared)
    for each in made.axes:
        each.spines[["top", "right"]].set_visible(False)
    return made, axes
