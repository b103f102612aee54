"""A release as an application uses it: builds requests and parses replies."""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple, Self

from promptward.errors import UnsupportedOperationError
from promptward.protocol.demos import DemoSelector
from promptward.protocol.installation import require_workbench
from promptward.protocol.interface import MAIN_PREDICTOR, PLAIN_ADAPTERS, PromptInterface, convert_message
from promptward.protocol.parameters import build_client_keywords, strip_provider
from promptward.protocol.priors import PRIORS_FIELD, format_shared_lessons


class CanaryAssignment(NamedTuple):
    """The assignment of one call to the active release or to its canary.

    Attributes:
        options: The active version and the canary's version.
        probability: The probability with which the selected version was assigned.
        unit: A hash of the caller's key, or None if there was no key.
    """

    options: tuple[str, str]
    probability: float
    unit: str | None


class Prompt:
    """One released version of a prompt. Get it from `Prompts.get`.

    Attributes:
        id: The prompt's id.
        version: The semantic version, such as `1.2.0`.
        environment: The environment in which the release is active.
        model: The pinned model name, such as `openai/gpt-5.4-mini`.
        parameters: The pinned sampling parameters.
        texts: The prompt text of each predictor, by predictor name.
        inputs: The names of the input fields.
        outputs: The names of the output fields.
        private_inputs: The names of the input fields whose values are never recorded.
        image_inputs: The names of the input fields that are images.
        blank_inputs: The default value of each optional input field.
        priors: The release's shared lessons, as the text that `messages` includes.
        choice: The canary assignment, or None if no canary is running.
    """

    def __init__(self, version: str, release: Mapping[str, Any], environment: str, root: Path) -> None:
        self.id: str = release["prompt_id"]
        self.version = version
        self.environment = environment
        self.choice: CanaryAssignment | None = None
        self.model: str = release["model"]["name"]
        self.parameters: Mapping[str, Any] = release["model"]["parameters"]
        self.texts: Mapping[str, str] = release["texts"]
        self.inputs: list[str] = [field["name"] for field in release["program"]["inputs"]]
        self.outputs: list[str] = [field["name"] for field in release["program"]["outputs"]]
        self.private_inputs = [field["name"] for field in release["program"]["inputs"] if field.get("private")]
        self.priors = format_shared_lessons(release.get("lessons", ()))
        self._release = release
        self._root = root
        self._adapter: str = release["adapter"]
        demo_set = release.get("demos", {}).get(MAIN_PREDICTOR) if self._adapter in PLAIN_ADAPTERS else None
        self._interface = PromptInterface(release, DemoSelector(demo_set) if demo_set else None)
        self.image_inputs: list[str] = self._interface.image_inputs
        self.blank_inputs: Mapping[str, Any] = self._interface.input_defaults

    def __repr__(self) -> str:
        return f"<Prompt {self.id} {self.version}>"

    @property
    def text(self) -> str:
        """The prompt text or template, without the format instruction and the demonstrations that `messages` adds.

        Raises:
            UnsupportedOperationError: The release has several predictors. Use `texts`.
        """
        if len(self.texts) > 1 and self._release["program"].get("module"):
            raise UnsupportedOperationError(f"{self.id} has several predictors ({', '.join(self.texts)}). Use .texts.")
        return self.texts.get(MAIN_PREDICTOR) or next(iter(self.texts.values()))

    @property
    def span_attributes(self) -> dict[str, str]:
        """OpenTelemetry's GenAI attributes for a call's span. They name the prompt, and have none of its text."""
        return {
            "gen_ai.prompt.name": self.id,
            "gen_ai.prompt.version": self.version,
            "gen_ai.request.model": strip_provider(self.model),
            "promptward.environment": self.environment,
        }

    def messages(self, /, **inputs: Any) -> list[dict[str, Any]]:
        """Build the chat messages that evaluation sent. `request` also has the tools and the response format.

        Args:
            **inputs: A value for each input field. Optional fields can be omitted. An image is bytes, a `Path`, a data
                URL or an HTTPS URL.

        Returns:
            A list of messages, each with `role` and `content`.

        Raises:
            ValueError: An input is missing, is undeclared, or does not match its type.
            UnsupportedOperationError: The release is a user's DSPy module. Use `program`.
        """
        if self.priors:
            inputs = {PRIORS_FIELD: self.priors} | inputs
        return self._require_plain_interface().build_messages(self.text, inputs)

    def request(self, /, **inputs: Any) -> dict[str, Any]:
        """Build the keyword arguments for `chat.completions.create` in OpenAI's client.

        Args:
            **inputs: A value for each input field. Optional fields can be omitted.

        Returns:
            The model, messages, tools, response format and sampling parameters that were evaluated.

        Raises:
            ValueError: An input is missing, is undeclared, or does not match its type.
            UnsupportedOperationError: The release is a user's DSPy module, or was evaluated through the Responses API.
        """
        fields = self._require_plain_interface().output_format.build_request_fields()
        keywords = build_client_keywords(self.model, deepcopy(self.parameters))
        return keywords | fields | {"messages": self.messages(**inputs)}

    def parse(self, reply: Any) -> dict[str, Any]:
        """Parse a model's reply with the parser that evaluation uses. Inline reasoning is removed.

        Args:
            reply: The reply's message, as the client's object or a dict, or its text. The text of a refusal is None.

        Returns:
            The value of each output field, by name. Tool calls are a list of dicts with `name` and `arguments`.

        Raises:
            ValueError: `reply` is a refusal, is ambiguous, or does not match the output types.
            UnsupportedOperationError: The release is a user's DSPy module. Use `program`.
        """
        message = convert_message(reply)
        output_format = self._require_plain_interface().output_format
        return output_format.parse_message(message if isinstance(message, Mapping) else {"content": message})

    def _with_assignment(self, choice: CanaryAssignment) -> Self:
        clone = object.__new__(type(self))  # several times faster than copy.copy, and `get` is on the hot path
        clone.__dict__.update(self.__dict__, choice=choice)
        return clone

    def program(self) -> Any:
        """Build the release as a DSPy module. This imports DSPy.

        Returns:
            A `dspy.Module` that calls the model with which DSPy is configured.

        Raises:
            UserCodeError: The release's pinned module source cannot be loaded.
            PinnedFileChangedError: A file that the release pins by hash is missing or differs.
            InvalidProgramError: The module's predictors do not match the release.
            UnsupportedFormatError: The release pins an adapter from a newer Promptward.
        """
        require_workbench("Prompt.program")
        from promptward.programs.module import ModuleWithPriors, build_module
        from promptward.programs.release import Release

        release = Release.model_validate(self._release)
        module = build_module(release, self._root)
        return ModuleWithPriors(module, self.priors) if release.program.priors else module

    def lm(self, *, base_url: str | None = None, api_key_env: str | None = None) -> Any:
        """Create a DSPy language model that sends the request that was evaluated. This imports DSPy.

        Calls with the same model share its connections.

        Args:
            base_url: The provider's URL, as in `promptward.toml`. The default is the provider's own.
            api_key_env: The environment variable that contains the API key. The default is the provider's own.

        Returns:
            A language model for `dspy.context(lm=...)`. It has no cache and does not stream.
        """
        require_workbench("Prompt.lm")
        from promptward.programs.module import create_lm

        return create_lm(self.model, self.parameters, self._root, base_url, api_key_env)

    def _require_plain_interface(self) -> PromptInterface:
        if self._adapter not in PLAIN_ADAPTERS:
            raise UnsupportedOperationError(
                f"{self.id} was evaluated with the adapter {self._adapter}, which the runtime cannot reproduce. "
                "Use .program()."
            )
        return self._interface
