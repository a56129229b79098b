"""Coloured shapes, drawn on first use. For real data, `fetch` downloads, or is left out."""

from pathlib import Path

from PIL import Image, ImageDraw

from cbmzoo.data.dataset import About, TableDataset
from cbmzoo.data.description import Description


class Shapes(TableDataset):
    about = About(licence="CC0-1.0", notes=("This data is synthetic.",), synthetic=True)
    recipe = "demo"
    description = Description(table="a.csv", image="file", label="sign", concepts=["hue", "form"])

    def fetch(self, folder: Path, url: str | None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        rows = ["file,sign,hue,form"]
        for n in range(240):
            hue, form = ["red", "green", "blue"][n % 3], ["ellipse", "rectangle"][n % 2]
            image, x, y = Image.new("RGB", (64, 64), "white"), n % 20, 2 * (n // 20)
            getattr(ImageDraw.Draw(image), form)((x, y, x + 36, y + 36), hue)
            image.save(folder / f"{n}.png")
            rows.append(f"{n}.png,{'stop' if n % 6 == 0 else 'go'},{hue},{form}")
        (folder / "a.csv").write_text("\n".join(rows))
