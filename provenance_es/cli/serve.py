"""`serve`: the gateway."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from provenance_es.cli.common import AnchorOption, KeysOption, LedgerArgument, Result, command
from provenance_es.cli.selectors import tags_given
from provenance_es.domain.policy import Policy
from provenance_es.errors import InputError
from provenance_es.evidence.plugins import Plugins
from provenance_es.gateway.options import Options
from provenance_es.limits import NO_BUDGET
from provenance_es.store.database import is_url, shown


@command()
def serve(
    ledger: LedgerArgument,
    upstream: Annotated[str, typer.Option(metavar="URL", help="The provider, such as https://api.openai.com.")],
    budget: Annotated[int | None, typer.Option(help="Tokens in a view.")] = None,
    policy: Annotated[Path | None, typer.Option(help="A policy file, TOML or JSON, in place of --budget.")] = None,
    observe: Annotated[bool, typer.Option("--observe", help="Change no request: only record and judge.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8400,
    host: Annotated[str, typer.Option(help="Any address but loopback needs --tokens.")] = "127.0.0.1",
    tokens: Annotated[Path | None, typer.Option(help="A file with a caller's name and token on each line.")] = None,
    tag: Annotated[list[str] | None, typer.Option(metavar="K=V", help="A tag for each window. Repeatable.")] = None,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes. Several need PostgreSQL.")] = 1,
    max_requests: Annotated[int, typer.Option(min=1, help="Open requests for each worker.")] = Options.most_requests,
    max_megabytes: Annotated[int, typer.Option(min=1, help="The size of a request.")] = Options.most_bytes // 2**20,
    timeout: Annotated[int, typer.Option(min=1, help="Seconds that the provider may be silent.")] = Options.timeout,
    grace: Annotated[int, typer.Option(min=0, help="Seconds for open requests at a shutdown.")] = Options.grace,
    keys: KeysOption = None,
    anchor: AnchorOption = None,
) -> Result:
    """Stand between any agent and its provider: point the agent's base URL here."""
    try:
        from provenance_es.gateway import callers, server
        from provenance_es.gateway.upstream import address, proxy_for
    except ModuleNotFoundError as error:
        raise InputError(f"serve needs {error.name}: run `pip install 'provenance-es[gateway]'`") from None
    if not (tokens or callers.LOOPBACK.fullmatch(host)):
        raise InputError(f"anyone who can reach {host} could write to the ledger: give --tokens, or stay on loopback")
    if workers > 1 and not is_url(ledger):
        raise InputError("several workers need a PostgreSQL ledger: SQLite takes one writer at a time")
    # A proxy that cannot be used is reported here, before the workers start.
    proxy_for(address(upstream))
    options = Options(
        ledger,
        str(address(upstream)),
        _policy(budget, policy, observe),
        observe,
        keys,
        tuple(anchor or ()),
        callers.checked(tags_given(tag)),
        callers.read_tokens(tokens) if tokens else {},
        max_requests,
        max_megabytes * 2**20,
        timeout,
        grace,
    )
    with server.listen(host, port) as listening:
        # A ledger that cannot be opened is reported here, and a new one gets its keys before the workers start.
        with options.open() as opened:
            _ = opened.catalogue
        url = f"http://{f'[{host}]' if ':' in host else host}:{listening.getsockname()[1]}"
        doing = "Observing" if observe else f"Keeping within {options.policy.budget:,} tokens"
        print(f"Listening on {url}\n{doing} what goes to {options.upstream}. Ledger: {shown(ledger)}", file=sys.stderr)
        server.run(options, listening, workers)
    return Result({"url": url, "stopped": True}, "Stopped.")


def _policy(budget: int | None, file: Path | None, observe: bool) -> Policy:
    if (budget is not None and file) or (budget is None and not (file or observe)):
        raise InputError("give either --budget or --policy")
    policy = Policy.load(file) if file else Policy(budget=NO_BUDGET if budget is None else budget)
    Plugins().require(policy)
    if observe and policy.instructions:
        raise InputError("a policy with instructions cannot observe, since they would never reach the model")
    return policy
