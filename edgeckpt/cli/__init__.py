"""The `edgeckpt` command. Each command imports the library as it runs, so that help is instant."""

import click

from edgeckpt.cli import looking, moving, removing, repair, store, upkeep
from edgeckpt.cli.failures import Program
from edgeckpt.cli.options import examples

__all__ = ["main"]


@click.group(
    "edgeckpt",
    cls=Program,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=examples(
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


@click.command(epilog=examples("edgeckpt demo", "edgeckpt demo tour.db"))
@click.argument("path", required=False)
def demo(path: str | None) -> None:
    """Take a short tour on a real LangGraph agent.

    Its database is kept only if PATH, a new or empty directory, is given.
    """
    from edgeckpt.demo import run

    run(path)


for _command in (
    *(looking.threads, looking.history, looking.show, looking.diff, store.store),
    *(upkeep.stats, removing.prune, removing.rm, upkeep.cap, upkeep.compact, upkeep.backup),
    *(repair.check, repair.salvage, moving.export, moving.import_, moving.push, demo),
):
    main.add_command(_command)
