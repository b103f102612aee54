"""Finds passages that a prompt shares with examples."""

import re
from collections.abc import Iterator

from promptward.protocol.texts import fold_case

_MIN_NGRAM_SIZE = 5
_MAX_NGRAM_SIZE = 8
_WORD = re.compile(r"\w+")
_ASCII_FOLDING = "".join(character.lower() if _WORD.match(character) else " " for character in map(chr, range(128)))
_QUOTATION = re.compile(r'"([^"\n]+)"|\u201c([^\u201d\n]+)\u201d|`([^`\n]+)`|(?<!\w)\'([^\'\n]+)\'(?!\w)')
# Thai, Japanese and Chinese have no spaces between words, so a passage in them is 12 characters.
_UNSPACED_PASSAGE = re.compile(r"(?=([\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]{12}))")


class PassageIndex:
    """An index of the word n-grams, five to eight words long, that `text` contains and `base` does not."""

    def __init__(self, text: str, base: str) -> None:
        self._ngrams = _collect_ngrams(text) - _collect_ngrams(base)
        self._trigrams = {trigram for ngram in self._ngrams for trigram in _iterate_ngrams(list(ngram), 3)}
        self._unspaced_passages = {*_UNSPACED_PASSAGE.findall(text)} - {*_UNSPACED_PASSAGE.findall(base)}
        self._short_quotations = _find_short_quotations(text) - _find_short_quotations(base)

    def __bool__(self) -> bool:
        return bool(self._ngrams or self._unspaced_passages or self._short_quotations)

    def may_share_passage(self, example_text: str) -> bool:
        """Return True for every text that has a shared passage, and for few others. It is several times faster."""
        words = iter(_split_words(example_text))
        # Any five consecutive words include one of these non-overlapping trigrams.
        has_shared_trigram = not self._trigrams.isdisjoint(zip(words, words, words, strict=False))
        return has_shared_trigram or bool(self._unspaced_passages and is_unspaced_passage(example_text))

    def find_shared_passages(self, example_text: str) -> set[str]:
        """Return the shared eight-word passages, or all of `example_text` if it is shorter and is indexed."""
        words = _split_words(example_text)
        ngrams = self._ngrams.intersection(_iterate_ngrams(words, min(len(words), _MAX_NGRAM_SIZE)))
        return set(map(" ".join, ngrams)) | self._unspaced_passages.intersection(
            _UNSPACED_PASSAGE.findall(example_text)
        )

    def match_short_text(self, example_text: str) -> str | None:
        """Return a text of under five words, normalized, if the prompt has all of it in quotation marks."""
        if not self._short_quotations:
            return None
        normalized = " ".join(_split_words(example_text))
        return normalized if normalized in self._short_quotations else None

    def find_shared_ngrams(self, example_text: str) -> set[str]:
        """Return the shared n-grams of every indexed length."""
        return {" ".join(ngram) for ngram in _collect_ngrams(example_text) & self._ngrams}

    def find_longest_passage(self, example_text: str) -> str:
        """Return the longest sequence of overlapping shared n-grams, or an empty string."""
        words = _split_words(example_text)
        longest = (0, 0)
        start = 0
        for index, ngram in enumerate(_iterate_ngrams(words, _MIN_NGRAM_SIZE)):
            if ngram not in self._ngrams:
                start = index + 1
            elif index + _MIN_NGRAM_SIZE - start > longest[1] - longest[0]:
                longest = start, index + _MIN_NGRAM_SIZE
        return " ".join(words[slice(*longest)])


def is_unspaced_passage(text: str) -> bool:
    return bool(_UNSPACED_PASSAGE.search(text))


def _split_words(text: str) -> list[str]:
    return text.translate(_ASCII_FOLDING).split() if text.isascii() else _WORD.findall(fold_case(text))


def _find_short_quotations(text: str) -> set[str]:
    quotations = (_split_words(match[0]) for match in _QUOTATION.finditer(text))
    return {" ".join(words) for words in quotations if 0 < len(words) < _MIN_NGRAM_SIZE}


def _collect_ngrams(text: str) -> set[tuple[str, ...]]:
    words = _split_words(text)
    return {ngram for length in range(_MIN_NGRAM_SIZE, _MAX_NGRAM_SIZE + 1) for ngram in _iterate_ngrams(words, length)}


def _iterate_ngrams(words: list[str], length: int) -> Iterator[tuple[str, ...]]:
    return zip(*[words[start:] for start in range(length)], strict=False)
