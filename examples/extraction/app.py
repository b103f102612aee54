"""Extract one order with the active release: python app.py EMAIL"""

import sys
from pathlib import Path

from openai import OpenAI
from orders import Order

from promptward import runtime

prompts = runtime.connect(Path(__file__).parent)
prompt = prompts.get("extraction")
inputs = {"email": sys.argv[1]}
output = prompt.parse(OpenAI().chat.completions.create(**prompt.request(**inputs)).choices[0].message)
print(repr(Order.model_validate(output["order"])))
print(f"Version {prompt.version}, call {prompts.record(prompt, inputs, output)}")
