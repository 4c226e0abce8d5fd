"""`view`: the command that shows a database as web pages."""

import sys
from contextlib import closing

import click

from edgeckpt.cli import library, options, output, threads
from edgeckpt.cli.errors import Exit
from edgeckpt.tools.common import units


@options.command(
    "edgeckpt view agent.db",
    "edgeckpt view agent.db --port 9000 --thread support-17",
    "edgeckpt view agent.db --thread support-17 --output support-17.html",
)
@click.option(
    "--host", default="127.0.0.1", show_default=True, metavar="ADDRESS", help="Listen here."
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8642,
    show_default=True,
    metavar="N",
    help="0 takes a free one.",
)
@click.option(
    "--allow-host",
    "names",
    multiple=True,
    metavar="NAME",
    help="Another name by which a browser may ask. May be repeated.",
)
@click.option("--thread", metavar="ID", help="Start at this thread, or write it to FILE.")
@click.option("-o", "--output", "file", metavar="FILE", help="Write one HTML file, and exit.")
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@click.option("--plaintext", is_flag=True, help="Write FILE even from an encrypted database.")
def view(
    db: str,
    host: str,
    port: int,
    names: tuple[str, ...],
    thread: str | None,
    file: str | None,
    **writing: bool,
) -> Exit:
    """Look at threads, memory and storage in a browser.

    It prints an address with a secret token, and serves read-only pages until Ctrl-C.
    """
    if file is not None and thread is None:
        raise click.UsageError("--output writes one thread. Name it with --thread.")
    if file is None and any(writing.values()):
        raise click.UsageError("--overwrite and --plaintext are for --output.")
    with library.open_database(db) as database, library.open_inspector(db) as inspector:
        thread = None if thread is None else threads.whole_id(inspector, thread)
        if file is not None and thread is not None:
            return _report(library.viewer.write_file(database, thread, file, **writing))
        with closing(library.viewer.listen(database, inspector, host, port, names)) as server:
            _announce(server, thread)
            server.run()
    return Exit.OK


def _announce(server: "library.Server", thread: str | None) -> None:
    url, port = server.url(thread), server.port
    output.json_line({"url": url})
    output.text(url)
    if server.is_local:
        output.note(f"From another machine, first: ssh -L {port}:{server.host}:{port} THIS-DEVICE")
    else:
        output.note("warning: this is plain HTTP, so the network can read the pages and the token.")
    output.note("Ctrl-C stops it.")
    sys.stdout.flush()


def _report(written: "library.Written") -> Exit:
    output.json(written._asdict())
    output.lines((f"Left out: {damage}", "red") for damage in written.damage)
    output.text(f"Wrote {written.file} ({units.size(written.bytes)}).")
    return Exit.INCOMPLETE if written.damage else Exit.OK
