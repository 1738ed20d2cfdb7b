"""Options that several commands share."""

from typing import Annotated

import typer

DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and do nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Agree to the plan's grants, and to paying again.")]
NoSandbox = Annotated[
    bool, typer.Option("--no-sandbox", help="Run workers with all of your own rights, until the next reset.")
]
Ray = Annotated[
    str | None,
    typer.Option(
        "--ray", metavar="ADDRESS", help="Run jobs on this Ray cluster, until the next reset or `--ray none`."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Follow = Annotated[bool, typer.Option("--follow", "-f", help="Keep printing while it runs.")]
Lines = Annotated[int | None, typer.Option("--lines", "-n", min=0, help="Only the last N entries.", metavar="N")]
WorkerId = Annotated[str, typer.Argument(metavar="ID", help="A worker's id.")]
