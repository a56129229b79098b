"""The commands that list what is installed, share models, and start or check a plugin."""

from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, TypedDict, Unpack

from typer import Argument, Option, Typer

import cbmzoo
from cbmzoo.cli import flags, show
from cbmzoo.hub.catalog import KINDS
from cbmzoo.reports.text_table import TextTable

app = Typer()
plugin_app = Typer(no_args_is_help=True, help="Start a plugin, or test one.")
app.add_typer(plugin_app, name="plugin")


@app.command("list")
def list_(
    kind: Annotated[str | None, Argument(help=f"One of: {', '.join(KINDS)}. Default: all.")] = None,
    as_json: flags.AsJson = False,
) -> None:
    """List the installed methods, datasets, recipes and other parts."""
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


class PushFlags(TypedDict, total=False):
    public: Annotated[bool, Option("--public", help="Let everyone see the repository.")]
    allow_rare: flags.AllowRare
    allow_gated: Annotated[
        bool, Option("--allow-gated", help="Confirm that you may share a gated backbone's weights.")
    ]


@app.command()
@flags.with_flags()
def push(
    model: flags.ModelName,
    repository: Annotated[str, Argument(metavar="REPO", help="The repository, as owner/name.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Only list what would be sent.")] = False,
    as_json: flags.AsJson = False,
    **arguments: Unpack[PushFlags],
) -> None:
    """Upload a model to the Hugging Face Hub, without its cases' ids, rows or images."""
    pushed = cbmzoo.push(model, repository, dry_run=dry_run, **arguments)
    if as_json:
        show.as_json(pushed)
        return
    verb = "Would upload" if dry_run else "Uploaded"
    kind = "private" if pushed.private else "public"
    rows = [[name, f"{size:,}"] for name, size in pushed.files.items()]
    show.tables(TextTable(f"{verb} to the {kind} repository {repository}", ["File", "Bytes"], rows))
    if dry_run:
        show.lines(["The files contain these words from the data:"])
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
    allow_rare: flags.AllowRare = False,
    overwrite: flags.Overwrite = False,
    as_json: flags.AsJson = False,
) -> None:
    """Write a model as one ONNX file, which runs without cbmzoo."""
    loaded = cbmzoo.load(model, device="cpu")
    result = cbmzoo.export(
        loaded, out, familiar=familiar, allow_rare=allow_rare, overwrite=overwrite
    )
    if as_json:
        show.as_json(result)
    else:
        print(result.file)
    gap = result.largest_difference
    show.messages([f"In a check, its probabilities differed from cbmzoo's by at most {gap:.4f}."])


@app.command()
def pull(
    repository: Annotated[str, Argument(metavar="REPO", help="owner/name[@revision], or a name.")],
    out: Annotated[Path | None, Option(help="Also copy it into this new folder.")] = None,
    force: Annotated[bool, Option("--force", help="Download it even if it is cached.")] = False,
    as_json: flags.AsJson = False,
) -> None:
    """Download a model, and print its folder. It then works offline."""
    show.folder(repository, cbmzoo.pull(repository, out, force=force), in_json=as_json)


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
@flags.with_flags(options=flags.set_flag)
def check(
    name: Annotated[str, Argument(help="An installed method or dataset.")],
    options: dict[str, Any],
    as_json: flags.AsJson = False,
) -> None:
    """Check that a plugin behaves as cbmzoo expects."""
    results = import_module("cbmzoo.testing").run_checks(name, options)
    if as_json:
        show.as_json(results)
    else:
        rows = [[r.name, "passed" if r.passed else "FAILED", r.message] for r in results]
        show.tables(TextTable(f"Checks of {name}", ["Check", "Result", ""], rows, words=3))
    if failed := sum(not result.passed for result in results):
        raise cbmzoo.CbmzooError(f"{name} fails {failed} of {len(results)} checks.")
