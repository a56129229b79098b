"""The zoo: what is installed, the Hub, and plugins of your own."""

from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import cbmzoo
from cbmzoo._helpers.options import parse_options
from cbmzoo.cli import flags, show
from cbmzoo.hub.catalog import KINDS
from cbmzoo.reports.text_table import TextTable

app = typer.Typer()
plugin_app = typer.Typer(no_args_is_help=True, help="Start a plugin, or test one.")
app.add_typer(plugin_app, name="plugin")
AllowRare = Annotated[
    bool, Option("--allow-rare", help="Agree to share words that hardly any patients have.")
]


@app.command("list")
def list_(
    kind: Annotated[str | None, Argument(help=f"One of: {', '.join(KINDS)}. Default: all.")] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Show what is installed."""
    listed = {
        name: [{"name": entry.name, "summary": entry.summary} for entry in cbmzoo.available(name)]
        for name in ([kind] if kind else KINDS)
    }
    if as_json:
        show.as_json(listed[kind] if kind else listed)
        return
    for name, entries in listed.items():
        rows = [list(entry.values()) for entry in entries]
        note = "" if rows else "None yet."
        show.tables(TextTable(name.capitalize(), ["Name", "Summary"], rows, note, words=2))


@app.command()
def push(
    model: flags.ModelName,
    repository: Annotated[str, Argument(metavar="REPO", help="As owner/name.")],
    public: Annotated[bool, Option("--public", help="Let everyone see it.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list what would go.")] = False,
    allow_rare: AllowRare = False,
    allow_gated: Annotated[
        bool, Option("--allow-gated", help="Its backbone's terms let you pass the weights on.")
    ] = False,
    as_json: flags.AsJson = False,
) -> None:
    """Upload a model to the Hugging Face Hub, without its cases' ids, rows or images."""
    pushed = cbmzoo.push(
        model,
        repository,
        public=public,
        dry_run=dry_run,
        allow_rare=allow_rare,
        allow_gated=allow_gated,
    )
    if as_json:
        show.as_json(asdict(pushed))
        return
    verb, kind = (
        "Would upload" if dry_run else "Uploaded",
        "private" if pushed.private else "public",
    )
    rows = [[name, f"{size:,}"] for name, size in pushed.files.items()]
    show.tables(TextTable(f"{verb} to the {kind} repository {repository}", ["File", "Bytes"], rows))
    if dry_run:
        show.lines(["They hold these words from the data:"])
        for title, words in pushed.words.items():
            show.lines([f"{title}:", *(f"    {word}" for word in words)])
    if pushed.entry:
        when = "Once it is public, list" if pushed.private else "List"
        invitation = f"{when} it in the zoo by adding this to registry/cbmzoo_registry/models.toml:"
        show.lines([str(pushed.url), "", invitation, "", pushed.entry])


@app.command()
def export(
    model: flags.ModelName,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    familiar: Annotated[
        bool, Option("--familiar", help="Add an output that flags unfamiliar images.")
    ] = False,
    allow_rare: AllowRare = False,
    overwrite: flags.Overwrite = False,
    as_json: flags.AsJson = False,
) -> None:
    """Write a model as one ONNX file, which runs without cbmzoo."""
    done = cbmzoo.export(
        cbmzoo.load(model, device="cpu"),
        out,
        familiar=familiar,
        allow_rare=allow_rare,
        overwrite=overwrite,
    )
    if as_json:
        show.as_json(asdict(done) | {"file": str(done.file)})
    else:
        print(done.file)
    show.messages(
        [f"In the check, no probability was off by more than {done.largest_difference:.4f}."]
    )


@app.command()
def pull(
    repository: Annotated[str, Argument(metavar="REPO", help="owner/name[@revision], or a name.")],
    out: Annotated[Path | None, Option(help="Also copy it into this new folder.")] = None,
    force: Annotated[bool, Option("--force", help="Download it even if it is cached.")] = False,
    as_json: flags.AsJson = False,
) -> None:
    """Download a model, and print its folder. It then works offline."""
    folder = cbmzoo.pull(repository, out, force=force)
    show.folder(repository, folder, in_json=as_json)


@plugin_app.command()
def new(
    name: Annotated[str, Argument(help="The name of the new method.")],
    out: Annotated[Path | None, Option(help="The package's folder. Default: cbmzoo-NAME.")] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Write an installable package with a working method, a dataset and their tests."""
    folder = cbmzoo.new_plugin(name, out)
    show.folder(name, folder, in_json=as_json)
    show.messages([f"Next:\n  pip install -e '{folder}'\n  cbmzoo plugin check {name}"])


@plugin_app.command()
def check(
    name: Annotated[str, Argument(help="An installed method or dataset.")],
    changes: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="One of the method's options.")
    ] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Run the conformance checks on a plugin."""
    results = import_module("cbmzoo.testing").run_checks(name, parse_options(changes or []))
    if as_json:
        show.as_json([asdict(result) for result in results])
    else:
        rows = [[r.name, "passed" if r.passed else "FAILED", r.message] for r in results]
        show.tables(TextTable(f"Checks of {name}", ["Check", "Result", ""], rows, words=3))
    if failed := sum(not result.passed for result in results):
        raise cbmzoo.CbmzooError(f"{name} fails {failed} of {len(results)} checks.")
