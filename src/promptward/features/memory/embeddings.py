"""Embeds texts as unit vectors, so that their dot product is their cosine similarity."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from promptward.common.extras import require_extra
from promptward.errors import ModelLoadError
from promptward.protocol.atomic_files import replace_atomically
from promptward.protocol.digests import compute_text_digest

Vectors = NDArray[np.float32]
LEXICAL = "lexical"


class Embedder(Protocol):
    name: str
    threshold: float  # the similarity that about 1% of text pairs with different intents reach

    def __call__(self, texts: Sequence[str]) -> Vectors: ...


class LexicalEmbedder:
    """Hashes character n-grams, and needs no model."""

    name = LEXICAL
    threshold = 0.46

    def __init__(self) -> None:
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, HashingVectorizer

        def remove_stop_words(text: str) -> str:
            return " ".join(word for word in re.findall(r"\w+", text.casefold()) if word not in ENGLISH_STOP_WORDS)

        self._vectorizer = HashingVectorizer(
            n_features=768, analyzer="char_wb", ngram_range=(3, 5), preprocessor=remove_stop_words, dtype=np.float32
        )

    def __call__(self, texts: Sequence[str]) -> Vectors:
        vectors: Vectors = self._vectorizer.transform(texts).toarray()
        return vectors


class SentenceEmbedder:
    """Runs an ONNX sentence transformer from a local directory or the Hugging Face Hub."""

    threshold = 0.6

    def __init__(self, name: str, root: Path) -> None:
        self.name = name
        self._directory = root / Path(name).expanduser()

    def __call__(self, texts: Sequence[str]) -> Vectors:
        # No batching: in a quantized model, a text's vector depends on the rest of its batch.
        vectors = np.array([self._embed_text(text) for text in texts], dtype=np.float32)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors

    def _embed_text(self, text: str) -> Any:
        tokenizer, session = self._tokenizer_and_session
        token_ids = np.array([tokenizer.encode(text, padding=None).ids], dtype=np.int64)
        model_inputs = {
            "input_ids": token_ids,
            "attention_mask": np.ones_like(token_ids),
            "token_type_ids": np.zeros_like(token_ids),
        }
        outputs = session.run(None, {node.name: model_inputs[node.name] for node in session.get_inputs()})
        return outputs[0][0].mean(axis=0)  # mean pooling over tokens

    @cached_property
    def _tokenizer_and_session(self) -> tuple[Any, Any]:
        require_extra("embeddings", f"Comparing texts with {self.name}")
        from onnxruntime import InferenceSession
        from tokenizers import Tokenizer

        try:
            tokenizer = Tokenizer.from_file(self._resolve_model_file("tokenizer.json")).compile()
            return tokenizer, InferenceSession(self._resolve_model_file("onnx/model_quantized.onnx"))
        except Exception as error:
            raise ModelLoadError(
                f"Cannot load the embedding model {self.name}: {str(error).splitlines()[0]}\n"
                f'To compare texts without a model, set similarity = "{LEXICAL}" under [learning] in promptward.toml.'
            ) from error

    def _resolve_model_file(self, name: str) -> str:
        if self._directory.is_dir():
            return str(self._directory / name)
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        from huggingface_hub import hf_hub_download

        repository, _, revision = self.name.partition("@")
        return hf_hub_download(repository, name, revision=revision or None)


def create_embedder(name: str, root: Path) -> Embedder:
    return LexicalEmbedder() if name == LEXICAL else SentenceEmbedder(name, root)


def embed_with_cache(embedder: Embedder, texts: Sequence[str], cache_path: Path) -> Vectors:
    """Embed the texts that are not in `cache_path`. If there are any, rewrite the cache with only `texts`."""
    keys = [compute_text_digest(text)[:32].encode() for text in texts]
    vectors_by_key = {}
    with suppress(OSError, EOFError, ValueError, BadZipFile), np.load(cache_path) as cache:  # rebuilt if unreadable
        vectors_by_key = dict(zip(cache["keys"].tolist(), cache["vectors"], strict=True))
    uncached_texts = {key: text for key, text in zip(keys, texts, strict=True) if key not in vectors_by_key}
    if uncached_texts:
        vectors_by_key.update(zip(uncached_texts, embedder(list(uncached_texts.values())), strict=True))
    vectors = np.array([vectors_by_key[key] for key in keys])
    if uncached_texts:
        cache_path.parent.mkdir(exist_ok=True)
        with replace_atomically(cache_path) as temporary_path, temporary_path.open("wb") as file:
            temporary_path.chmod(0o600)
            np.savez(file, keys=keys, vectors=vectors)
    return vectors
