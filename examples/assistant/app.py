"""Answer one message with the active release, and run the tools that it calls: python app.py MESSAGE"""

import json
import sys
from pathlib import Path

from openai import OpenAI

from promptward import runtime

MAX_STEPS = 4
TOOLS = {
    "track_order": lambda order_id: {"order_id": order_id, "status": "shipped"},
    "cancel_order": lambda order_id: {"order_id": order_id, "status": "cancelled"},
    "check_stock": lambda product: {"product": product, "in_stock": 3},
}

client = OpenAI()
prompts = runtime.connect(Path(__file__).parent)
prompt = prompts.get("assistant")
history: list[object] = []
for _ in range(MAX_STEPS):
    inputs = {"message": sys.argv[1], "history": history}
    message = client.chat.completions.create(**prompt.request(**inputs)).choices[0].message
    output = prompt.parse(message)
    print(output["reply"] or output["tool_calls"])
    print(f"Version {prompt.version}, call {prompts.record(prompt, inputs, output)}")
    if not output["tool_calls"]:
        break
    history.append(message)
    for raw_call, call in zip(message.tool_calls, output["tool_calls"], strict=True):
        result = TOOLS[call["name"]](**call["arguments"])
        history.append({"role": "tool", "tool_call_id": raw_call.id, "content": json.dumps(result)})
