"""`serve`: the gateway."""

import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from provenance_es.cli.common import AnchorOption, KeysOption, LedgerArgument, Result, command
from provenance_es.cli.selectors import tags_given
from provenance_es.domain.policy import Policy
from provenance_es.errors import InputError, PolicyDriftError, ProvenanceError, missing_extra
from provenance_es.evidence.plugins import Plugins
from provenance_es.gateway.options import Options
from provenance_es.ledger import Ledger
from provenance_es.limits import NO_BUDGET
from provenance_es.store.database import is_url, shown

# So many windows are checked for another policy, so that a large ledger does not delay the start.
_SAMPLE = 8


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
        raise InputError(missing_extra(f"serve needs {error.name}", "gateway")) from None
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
        if warning := _other_policy(options, policy):
            print(warning, file=sys.stderr)
        server.run(options, listening, workers)
    return Result({"url": url, "stopped": True}, "Stopped.")


def _other_policy(options: Options, file: Path | None) -> str | None:
    """A warning with the commands to run, if one of a sample of the gateway's windows would refuse its policy."""
    with Ledger(options.ledger, options.keys, read_only=True) as ledger:
        ids = [id for id in ledger.windows() if "@" in id]
        for id in ids[:: len(ids) // _SAMPLE + 1]:
            # A window that cannot be read is reported when a request comes for it.
            with suppress(ProvenanceError):
                try:
                    ledger.window(id, options.policy)
                except PolicyDriftError:
                    return _roll_out_advice(options, id, ledger.window(id).policy, file)
    return None


def _roll_out_advice(options: Options, window: str, old: Policy, file: Path | None) -> str:
    def line(verb: str, *arguments: object) -> str:
        keys = ("--keys", options.keys) if options.keys else ()
        return f"  provenance-es policy {verb} {shlex.join(map(str, (shown(options.ledger), *arguments, *keys)))}"

    is_budget = old.hash == Policy(budget=old.budget).under(old.version).hash
    policies = old.budget if is_budget else "old-policy.toml", file or options.policy.budget
    lines = [
        f"Warning: conversations such as {window!r} began under another policy, and will be refused. "
        "To move them to this one, with no restart:",
        *([] if is_budget else [f"{line('show', window)} > old-policy.toml"]),
        line("roll-out", *policies, "--actor", "YOUR_NAME", "--reason", "WHY"),
    ]
    return "\n".join(lines)


def _policy(budget: int | None, file: Path | None, observe: bool) -> Policy:
    if (budget is not None and file) or (budget is None and not (file or observe)):
        raise InputError("give either --budget or --policy")
    policy = Policy.load(file) if file else Policy(budget=NO_BUDGET if budget is None else budget)
    Plugins().require(policy)
    if observe and policy.instructions:
        raise InputError("a policy with instructions cannot observe, since they would never reach the model")
    return policy
