import json
import os
import subprocess
import sys
from pathlib import Path

from provenance_es import Policy
from tests.gateway.clients import FOLDER
from tests.support.gateway import RULE, serving
from tests.support.streaming_provider import Say, providing

TASK, STEPS = f"Review the modules. {RULE}", 16
_CODEX = """
model = "mock"
model_provider = "gateway"
check_for_update_on_startup = false
sandbox_mode = "danger-full-access"
approval_policy = "never"
web_search = "disabled"
{compaction}
[analytics]
enabled = false
[feedback]
enabled = false
[otel]
exporter = "none"
metrics_exporter = "none"
[features]
plugins = false
apps = false
shell_snapshot = false
[model_providers.gateway]
name = "gateway"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "DUMMY_KEY"
"""


def ai(url, provider, home, options):
    provider.script += [Say(call=("read_file", {"path": f"module_{n}.py"})) for n in range(STEPS)]
    source = Path(__file__).with_name("agent.mjs").read_text()
    return {"args": ["node", "--input-type=module", "-", url, TASK], "cwd": FOLDER, "input": source}


def codex(url, provider, home, options):
    """The mock reports 500 tokens for each call, so a limit of 100 has Codex compact after its first."""
    compacts = "compact" in options
    (home / ".codex").mkdir()
    settings = _CODEX.format(url=url, compaction="model_auto_compact_token_limit = 100" * compacts)
    (home / ".codex" / "config.toml").write_text(settings)
    commands = (f"seq -f 'module_{n}.py:%g: nothing of note' 120" for n in range(1 if compacts else STEPS))
    provider.script += [Say("I will read on.", ("exec_command", {"cmd": each, "login": False})) for each in commands]
    provider.script += [Say("One module was read.")] * compacts
    program = FOLDER / "node_modules" / "@openai" / "codex" / "bin" / "codex.js"
    return {"args": ["node", program, "exec", "--skip-git-repo-check", TASK], "cwd": home, "input": ""}


def main(scratch, client, *options):
    (home := Path(scratch, "home")).mkdir()
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "DUMMY_KEY": "dummy", "DO_NOT_TRACK": "1"}
    policy = Policy(budget={"ai": 2000, "codex": 16_000}[client])
    with (
        providing() as provider,
        serving(Path(scratch, "audit.db"), provider.url, policy, observe="observe" in options) as gateway,
    ):
        provider.otherwise = lambda seen: Say("I have read every module.")
        line = {"ai": ai, "codex": codex}[client](gateway.url, provider, home, options)
        done = subprocess.run(**line, env=environment, stdout=subprocess.PIPE, text=True, check=True, timeout=240)
    print(json.dumps([done.stdout, [seen.body for seen in provider.seen]]))


main(*sys.argv[1:])
