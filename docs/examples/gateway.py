"""An agent that knows nothing of this library is managed through the gateway. It needs no network and no key."""

import json
import subprocess
import sys
import tempfile
import urllib.request

from mock_provider import TASK, read_file, serve

COMMAND = [sys.executable, "-m", "provenance_es"]


def agent(base_url: str) -> None:
    """It sends its whole history every time."""
    history = [{"role": "user", "content": TASK}]
    while history[-1]["role"] != "assistant":
        body = json.dumps({"model": "mock", "messages": history}).encode()
        headers = {"Content-Type": "application/json", "X-Provenance-Window": "review"}
        with urllib.request.urlopen(urllib.request.Request(f"{base_url}/chat/completions", body, headers)) as response:
            history.append(reply := json.load(response)["choices"][0]["message"])
        for call in reply.get("tool_calls", ()):
            result = read_file(**json.loads(call["function"]["arguments"]))
            history.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    print(f"The agent's history has {len(history)} messages. The model says: {reply['content']}\n", flush=True)


with tempfile.TemporaryDirectory() as folder:
    options = ["--upstream", serve(), "--budget", "2000", "--port", "0"]
    with subprocess.Popen([*COMMAND, "serve", "audit.db", *options], cwd=folder, stderr=subprocess.PIPE) as gateway:
        try:
            said = gateway.stderr.readline().decode()
            if not said.startswith("Listening"):
                sys.exit(said)
            agent(f"{said.split()[-1]}/v1")
        finally:
            gateway.terminate()
    subprocess.run([*COMMAND, "show", "audit.db"], cwd=folder, check=True)
    subprocess.run([*COMMAND, "verify", "audit.db"], cwd=folder, check=True)
