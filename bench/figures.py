"""Draw the pictures in docs/images."""

import re
import tempfile
from contextlib import chdir
from pathlib import Path

import matplotlib
from PIL import Image

import fastfwd as ff

DOCS = Path(__file__).resolve().parents[1] / "docs"


def save(figure, name):
    path = DOCS / "images" / f"{name}.png"
    figure.savefig(path, dpi=110)
    Image.open(path).convert("RGB").quantize(128).save(path, optimize=True)
    print(path.relative_to(DOCS.parent))


def draw_selections():
    X = ff.make_design(500, 1000, rng=1)
    y, _ = ff.make_response(X, 15, 0.35, rng=1)
    save(ff.forward_select(X, y).plot().figure, "path")
    save(ff.knockoff_filter(X, y, rng=1).plot().figure, "statistics")


def draw_study():
    """The picture comes from the page's own example, so the two cannot drift apart."""
    example = re.search(r"```python\n(.*?)```", (DOCS / "studies.md").read_text(), re.DOTALL)[1]
    names = {"__name__": "__main__"}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        exec(example, names)
    save(names["power_axes"].figure, "study")


if __name__ == "__main__":
    matplotlib.use("agg")
    draw_selections()
    draw_study()
