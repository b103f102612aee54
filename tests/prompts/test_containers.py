import json
import shlex

import pytest
import yaml

from promptward.errors import InvalidFileError, PromptImportError, UnsupportedFormatError
from promptward.integrations.importers.prompts import read_langfuse_prompts, read_prompt_file
from promptward.prompts.containers import read_prompt_text
from promptward.protocol.interface import MAIN_PREDICTOR
from support.tables import write_file

MESSAGES = [{"role": "system", "content": "Name the capital."}, {"role": "user", "content": "{{country}}"}]
PROMPTY = "---\nmodel:\n  id: task\n---\nsystem:\nName the capital.\n\nuser:\n{{country}}\n"
CONTAINERS = {
    "a.prompty": PROMPTY,
    "renamed.txt": "\ufeff" + PROMPTY.replace("\n", "\r\n"),
    "bare.md": "# System:\nName the capital.\n# User:\n{{ country }}",
    "a.prompt": '---\nmodel: task\n---\n{{role "system"}}\nName the capital.\n{{role "user"}}{{country}}',
    "a.prompt.yml": yaml.safe_dump({"model": "task", "messages": MESSAGES}),
    "chat.json": json.dumps(MESSAGES),
    "request.txt": json.dumps({"system": "Name the capital.", "messages": MESSAGES[1:]}),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_container_is_importable_and_rejected_as_plain_text(tmp_path, name):
    path = write_file(tmp_path, name, CONTAINERS[name])
    with pytest.raises(UnsupportedFormatError, match=name):
        read_prompt_text(path)
    prompt = read_prompt_file(path)
    assert (prompt.texts, prompt.inputs) == ({MAIN_PREDICTOR: "Name the capital."}, ["country"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("Modelfile", "# Mine\nFROM llama3\nSYSTEM Be brief.", "Ollama Modelfile"),
        ("a.txt", "<|im_start|>system\nBe brief.<|im_end|>", "chat template"),
        ("a.txt", "{\\rtf1\\ansi Be brief.}", "RTF"),
        ("a.yaml", "_type: prompt\ntemplate: Be brief.", "template with settings"),
        ("a.yaml", "prompts: [Be brief.]\nproviders: [echo]", "promptfoo"),
        ("a.json", '{"demos": [], "signature": {}}', "DSPy"),
        ("a.json", '[{"name": "a", "prompt": "Be brief."}]', "Langfuse"),
    ],
)
@pytest.mark.parametrize("read", [read_prompt_text, read_prompt_file])
def test_unsupported_container_error_names_the_format(tmp_path, read, name, content, message):
    with pytest.raises((UnsupportedFormatError, PromptImportError), match=message):
        read(write_file(tmp_path, name, content))


@pytest.mark.parametrize("read", [read_prompt_text, read_prompt_file])
def test_truncated_json_container_is_not_read_as_text(tmp_path, read):
    with pytest.raises(InvalidFileError, match="JSON"):
        read(write_file(tmp_path, "a.json", '[{"role": "system", "content": "Be br'))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.md", "---\ntitle: mine\n---\nBe brief."),
        ("a.txt", "Continue the chat.\n\nUser:\nHello\nAssistant:\nHi"),
        ("a.json", '{"role": "You route tickets.", "instructions": ["Be brief."]}'),
        ("a.prompt", "Be brief."),
    ],
)
def test_plain_text_resembling_a_container_is_unchanged(tmp_path, name, text):
    assert read_prompt_text(write_file(tmp_path, name, text)) == text


@pytest.mark.parametrize(
    "template", ["{{#if a}}x{{/if}}", "{{> header}}", "{{! note }}", '{{ a | default("b") }}', "{% set a = 1 %}"]
)
def test_template_logic_is_not_imported_as_text(tmp_path, template):
    with pytest.raises(PromptImportError, match="logic"):
        read_prompt_file(write_file(tmp_path, "a.prompty", template))


def test_langfuse_versions_sort_numerically_and_labels_match_exactly(tmp_path):
    versions = [
        {"name": "a", "version": "10", "prompt": "New {{{text}}}", "labels": "pre-production"},
        {"name": "a", "version": "9", "prompt": "Old", "labels": ["production"]},
    ]
    path = write_file(tmp_path, "export.json", json.dumps({"data": versions}))
    texts = [
        prompt.texts[MAIN_PREDICTOR]
        for label in (None, "production")
        for prompt in read_langfuse_prompts(path, label, [])
    ]
    assert texts == ["New {{text}}", "Old"]


def test_container_error_suggests_a_working_import_command(bare_router):
    path = bare_router.write("my capitals.prompty", PROMPTY)
    assert "Prompty" in bare_router.expect_error(
        "propose", "router", "--text-file", path, "--reason", "a test", code="unsupported_format"
    )
    _, error = bare_router.run_text(
        "prompt", "new", "a", "--text-file", path, "--input", "b", "--output", "c", status=1
    )
    result = bare_router.run(*shlex.split(error.partition("Next: promptward")[2]))
    assert result["skipped"] == ["my capitals: did not import its settings"]
    assert bare_router.run("prompt", "show", "my-capitals")["text"] == "Name the capital."
