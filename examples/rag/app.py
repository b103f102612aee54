"""Answer one question with the active release: python app.py QUESTION"""

import os
import sys
from pathlib import Path

import dspy

from promptward import runtime

prompts = runtime.connect(Path(__file__).parent)
prompt = prompts.get("rag")
inputs = {"question": sys.argv[1]}
with dspy.context(lm=prompt.lm(base_url=os.environ.get("OPENAI_BASE_URL"), api_key_env="OPENAI_API_KEY")):
    prediction = prompt.program()(**inputs)
print(prediction.answer)
print(f"Version {prompt.version}, call {prompts.record(prompt, inputs, prediction)}")
