"""A small ACP agent with one tool, on Chat Completions. It states no limit and asks for no usage.

With `post PATH JSON` it sends one request to the proxy and prints the answer.
"""

import json
import os
import pathlib
import subprocess
import sys
import urllib.error
import urllib.request

CAN_LOAD = "FORGETFUL" not in os.environ
LOG = pathlib.Path.home() / ".stub" / "log.json"
TOOL = {"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def post(path, body, key=os.environ["OPENAI_API_KEY"]):
    headers = {"content-type": "application/json", "authorization": f"Bearer {key}"}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + path, body.encode(), headers)
    return urllib.request.urlopen(request).read().decode()


def ask(messages):
    body = {"model": os.environ["ORCH_MODEL"], "stream": True, "tools": [TOOL], "messages": messages}
    lines = post("/chat/completions", json.dumps(body)).splitlines()
    text, calls = "", []
    for chunk in (json.loads(line[6:]) for line in lines if line.startswith("data: {")):
        for delta in (choice["delta"] for choice in chunk["choices"]):
            text += delta.get("content", "")
            for call in delta.get("tool_calls", []):
                if "id" in call:
                    calls.append(call)
                else:
                    calls[-1]["function"]["arguments"] += call["function"]["arguments"]
    return {"role": "assistant", "content": text or None, "tool_calls": calls}


def remember(messages, message):
    messages.append(message)
    LOG.parent.mkdir(exist_ok=True)
    # Like an agent that stores a reply only once its calls have ended.
    if not message.get("tool_calls"):
        LOG.with_suffix(".new").write_text(json.dumps(messages))
        LOG.with_suffix(".new").rename(LOG)


def run(call):
    options = [{"optionId": "n", "kind": "reject_once"}, {"optionId": "y", "kind": "allow_once"}]
    send(id="p", method="session/request_permission", params={"options": options})
    assert json.loads(input())["result"]["outcome"]["optionId"] == "y"
    command = json.loads(call["function"]["arguments"])["command"]
    ran = subprocess.run(["bash", "-c", command], stdin=subprocess.DEVNULL, capture_output=True)
    output = (ran.stdout + ran.stderr).decode()
    return {"role": "tool", "tool_call_id": call["id"], "content": output or "(nothing)"}


def prompt(messages, text):
    remember(messages, {"role": "user", "content": text})
    while True:
        reply = ask(messages)
        remember(messages, reply)
        if not reply["tool_calls"]:
            return reply["content"]
        for call in reply["tool_calls"]:
            remember(messages, run(call))


def serve():
    messages = []
    for line in sys.stdin:
        request = json.loads(line)
        method, params, result = request["method"], request["params"], {}
        if method == "initialize":
            result = {"protocolVersion": 1, "agentCapabilities": {"loadSession": CAN_LOAD}}
        elif method == "session/new":
            messages, result = [], {"sessionId": "s"}
        elif method == "session/load":
            messages = json.loads(LOG.read_text())
        else:
            try:
                text = prompt(messages, params["prompt"][0]["text"])
            except urllib.error.HTTPError as error:
                # Like an agent that reports an error as its last message.
                text = f"Error {error.code}"
            update = {"sessionUpdate": "agent_message_chunk", "content": {"text": text}}
            send(method="session/update", params={"sessionId": "s", "update": update})
            result = {"stopReason": "end_turn"}
        send(id=request["id"], result=result)


if sys.argv[1:2] == ["post"]:
    try:
        print(post(*sys.argv[2:]))
    except urllib.error.HTTPError as error:
        print(error.code, error.read().decode())
else:
    serve()
