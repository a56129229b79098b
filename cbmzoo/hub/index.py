"""Published models by name: the registry's `models.toml`, and what plugins add to it."""

import hashlib
from pathlib import Path

import tomli_w
from pydantic import Field

from cbmzoo import plugins
from cbmzoo._helpers.folders import CONFIG, WEIGHTS, registry_folder
from cbmzoo._helpers.options import Options, read_toml

REPOSITORY = r"[A-Za-z0-9][A-Za-z0-9._-]*/[A-Za-z0-9][A-Za-z0-9._-]*"


class Published(Options):
    repository: str = Field(pattern=f"^{REPOSITORY}$")
    commit: str = Field(pattern="^[0-9a-f]{40}$")
    checksum: str = Field(pattern="^[0-9a-f]{64}$")
    """The SHA-256 of the model's config followed by its weights."""
    scores: dict[str, float] = Field(default_factory=dict)

    def as_toml(self, name: str, summary: str) -> str:
        scores = {key: round(value, 4) for key, value in self.scores.items()}
        return tomli_w.dumps({name: {"summary": summary, **self.model_dump(), "scores": scores}})


def checksum(folder: Path) -> str:
    """The SHA-256 of the config followed by the weights. Both decide the predictions."""
    with (folder / WEIGHTS).open("rb") as weights:
        start = hashlib.sha256((folder / CONFIG).read_bytes())
        return hashlib.file_digest(weights, lambda: start).hexdigest()


def read_index(path: Path) -> list[plugins.Entry]:
    """Reads the index of published models at `path`, for a plugin's `cbmzoo_models` hook."""
    return [
        plugins.Entry(
            name,
            fields.pop("summary", ""),
            Published.parse(fields, f"for '{name}' in {path}"),
            "cbmzoo:registry",
        )
        for name, fields in read_toml(path).items()
    ]


def published_models() -> list[plugins.Entry]:
    return [*read_index(registry_folder("models.toml")), *plugins.offered("model")]
