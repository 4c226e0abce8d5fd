"""The `edgeckpt` command."""

import click

from edgeckpt.errors import EdgeError


@click.group()
def main() -> None:
    """Look inside, clean up, repair and move an edgeckpt database."""


@main.command()
@click.argument("path", required=False)
def demo(path: str | None) -> None:
    """Take a short tour on a real LangGraph agent. Its database is kept in PATH, if given."""
    from edgeckpt.demo import run

    try:
        run(path)
    except EdgeError as error:
        raise click.ClickException(str(error)) from error
