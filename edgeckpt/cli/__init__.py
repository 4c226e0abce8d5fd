"""The `edgeckpt` command.

A command parses its arguments (`options`), calls the library (`library`) and prints the result
(`output`). It may return an exit code. `errors` turns an exception into a message and a code.
"""

import click

from edgeckpt.cli import (
    library,
    maintenance,
    options,
    remove,
    repair,
    replace,
    search,
    store,
    threads,
    transfer,
    view,
)
from edgeckpt.cli.errors import Program

__all__ = ["main"]


@click.group(
    "edgeckpt",
    cls=Program,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=options.epilog(
        "edgeckpt view agent.db",
        "edgeckpt threads agent.db --status interrupted",
        "edgeckpt show agent.db support-17",
        "edgeckpt prune agent.db --keep-last 10",
        "edgeckpt import agent.db checkpoints.sqlite",
        "edgeckpt rm --help",
    ),
)
@click.version_option(package_name="edgeckpt", message="edgeckpt %(version)s")
def main() -> None:
    """Look inside, clean up, repair and move an edgeckpt database.

    DB is the database's directory. An agent may be running on it. If it is encrypted, put the key
    in LANGGRAPH_AES_KEY.
    """


@click.command(epilog=options.epilog("edgeckpt demo", "edgeckpt demo tour.db"))
@click.argument("path", required=False)
def demo(path: str | None) -> None:
    """Take a short tour on a real LangGraph agent.

    Its database is kept only if PATH, a new or empty directory, is given.
    """
    library.demo.run(path)


for _command in (
    *(view.view, threads.threads, search.search, threads.history, threads.show, threads.diff),
    store.store,
    *(maintenance.stats, remove.prune, remove.rm),
    *(maintenance.cap, maintenance.compact, maintenance.backup, replace.restore, replace.rekey),
    *(repair.check, repair.salvage),
    *(transfer.export, transfer.import_, transfer.push, demo),
):
    main.add_command(_command)
