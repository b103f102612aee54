"""Finds examples whose inputs differ only by a greeting, a signature or a few words. It does no I/O.

1. Word 4-grams (shingles) are counted over all examples. Words in a frequent shingle are template text. It does not
   count toward similarity and, at the start or end of an input, does not count as a difference.
2. Two examples are candidates if they have the same short labels and share enough of their rare shingles.
3. Each candidate pair is aligned word by word, and `_is_near_duplicate` decides.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Indel
from scipy import sparse

from promptward.datasets.examples.clusters import Clusters
from promptward.protocol.digests import format_canonical_json
from promptward.protocol.texts import fold_case

_SHINGLE_SIZE = 4
_PADDING = [""] * (_SHINGLE_SIZE - 1)  # around each field, so that a one-word greeting has a shingle of its own
# A shingle is template text if it is in more than this share of the examples, clamped to the two counts.
_TEMPLATE_SHARE = 0.1
_MIN_COPIES = 4
_MAX_COPIES = 20
_MAX_TEMPLATE_ONLY_COPIES = 64
_MAX_FREQUENCY = 255  # fits a byte, and exceeds twice each of those limits
_MIN_SHARED_SHINGLES = 0.3  # share of the rare shingles of the example that has fewer
_MAX_CANDIDATES = 3  # for each example, among the earlier ones
_BATCH_SIZE = 2000  # examples that are compared at once, which bounds the memory
_MAX_SHORT_LABEL_WORDS = 5
_MAX_METADATA_WORDS = 3
_MAX_EDGE_WORDS = 30
_MIN_CORE_WORDS = 3
_MIN_WORDS_TO_EDIT = 6
_MIN_WORDS_TO_REPLACE_ID = 10
_UNSPACED_SCRIPTS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han: each character is a word
_WORD = re.compile(rf"[^\W{_UNSPACED_SCRIPTS}]+|[{_UNSPACED_SCRIPTS}]")
_ASCII_SEPARATORS = {code: " " for code in range(128) if not _WORD.match(chr(code))}
_ID = re.compile(r"\w*\d\w*")
_CLAUSE_END = re.compile(r"[.,;:!?|\n\u2013\u2014\u3001\u3002\uff01\uff0c\uff1f]|\s-")
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class LabelledInput(NamedTuple):
    inputs: Mapping[str, Any]
    expected: Mapping[str, Any]


def find_near_duplicates(examples: Iterable[LabelledInput], new_count: int = 0) -> list[tuple[int, int]]:
    """Return enough index pairs to connect each cluster of near-duplicates.

    With `new_count`, every pair includes one of that many examples at the end.
    """
    texts_by_field: dict[str, list[str]] = {}
    label_ids = defaultdict[str, int](count().__next__)
    labels: list[int] = []
    for inputs, expected in examples:
        for name in inputs.keys() - texts_by_field.keys():
            texts_by_field[name] = [""] * len(labels)
        for name, texts in texts_by_field.items():
            texts.append(_format_text(inputs.get(name)))
        labels.append(label_ids[_get_label_key(expected)])
    if len(labels) < 2 or not texts_by_field:
        return []
    corpus = _Corpus([texts_by_field[name] for name in sorted(texts_by_field)], labels)
    clusters = Clusters[int]()
    pairs = []
    for left, right in corpus.iter_candidates(len(labels) - new_count if new_count else 0):
        if clusters.find_root(left) != clusters.find_root(right) and _is_near_duplicate(corpus, left, right):
            clusters.merge(left, right)
            pairs.append((left, right))
    return pairs


class _Field(NamedTuple):
    """One input field of one example. All but `text` have an item for each word."""

    text: str
    words: str  # a code point for each, since RapidFuzz is fastest on strings
    is_specific: bytes  # not template text
    is_specific_at_edge: bytes  # not a frequent greeting or signature, even of one word

    def count_edge_words(self, core_start: int, core_end: int) -> int:
        return self.is_specific_at_edge.count(1, 0, core_start) + self.is_specific_at_edge.count(1, core_end)

    def find_clause_boundaries(self) -> set[int]:
        return set(accumulate((len(_split_words(clause)) for clause in _CLAUSE_END.split(self.text)), initial=0))


class _Block(NamedTuple):
    """A run of words that two fields share."""

    specific_count: int
    a_start: int
    b_start: int
    size: int


class _Corpus:
    """The words of every field of every example, in one sequence."""

    def __init__(self, columns: Sequence[Sequence[str]], labels: Sequence[int]) -> None:
        """`columns` has the texts of each input field, and `labels` has an id for each example's short labels."""
        vocabulary = defaultdict[str, int](count(1).__next__, {"": 0})
        self.field_count = len(columns)
        self._offsets = array("q", [len(_PADDING)])
        self._texts = list(chain.from_iterable(zip(*columns, strict=True)))

        def iter_fields() -> Iterator[list[str]]:
            yield _PADDING
            for text in self._texts:
                words = _split_words(text) + _PADDING
                self._offsets.append(self._offsets[-1] + len(words))
                yield words

        word_ids = np.fromiter(map(vocabulary.__getitem__, chain.from_iterable(iter_fields())), np.uint32)
        self._words = (word_ids % 0x110000).tobytes().decode("utf-32-le", "surrogatepass")
        self._index_shingles(word_ids, np.array(labels))

    def _index_shingles(self, word_ids: NDArray[np.uint32], labels: NDArray[np.int64]) -> None:
        padding = len(_PADDING)
        is_word = word_ids != 0
        # Shingle i ends at word i + padding, and belongs to that word's example.
        starts = np.array(self._offsets[:: self.field_count]) - padding
        example_ids = np.repeat(np.arange(len(starts) - 1, dtype=np.int32), np.diff(starts))
        shingle_ids, is_first = _identify_shingles(word_ids, example_ids)
        frequencies = _count_ids(shingle_ids[is_first])[shingle_ids]

        is_inner = is_word[padding:] & is_word[:-padding]
        with_edges = _spread_to_words(frequencies)
        limit = int(np.clip(len(labels) * _TEMPLATE_SHARE, _MIN_COPIES, _MAX_COPIES))
        # An example with no rare word is one of many copies, so its least frequent words are not template text.
        rarest = np.minimum.reduceat(np.where(is_word[padding:], with_edges, _MAX_FREQUENCY), starts[:-1])
        limits = np.where(rarest > _MAX_TEMPLATE_ONLY_COPIES, limit, np.maximum(rarest, limit))[example_ids]
        # With one limit for both, two sentences of about the same frequency could be read as a core and a signature.
        self._is_specific_at_edge = bytes(padding) + (with_edges <= 2 * limits).tobytes()
        self._is_specific = bytes(padding) + (_spread_to_words(frequencies * is_inner) <= limits).tobytes()

        is_rare = is_first & (frequencies <= limits)
        self._rare_counts = np.add.reduceat(is_rare & is_inner, starts[:-1], dtype=np.int32).clip(1)
        is_shared = is_rare & (frequencies > 1)
        labelled_ids = labels[example_ids[is_shared]] * len(shingle_ids) + shingle_ids[is_shared]
        keys, columns = np.unique(labelled_ids, return_inverse=True)
        entries = (np.ones(len(columns), np.int32), (example_ids[is_shared], columns))
        self._shingles = sparse.csr_array(entries, shape=(len(labels), len(keys)))

    def iter_candidates(self, first_new_index: int) -> Iterator[tuple[int, int]]:
        """Yield candidate pairs of example indexes, most similar first."""
        transposed = self._shingles.T.tocsr()
        starts = range(first_new_index, self._shingles.shape[0], _BATCH_SIZE)
        batches = (self._select_candidates(start, transposed) for start in starts)
        left, right, similarity = map(np.concatenate, zip(*batches, strict=True))
        order = np.argsort(-similarity, kind="stable")
        return zip(left[order].tolist(), right[order].tolist(), strict=True)

    def _select_candidates(self, start: int, transposed: sparse.csr_array) -> tuple[NDArray[Any], ...]:
        """Return (earlier index, index, similarity) for the best candidates of the batch that begins at `start`."""
        shared = (self._shingles[start : start + _BATCH_SIZE] @ transposed).tocoo()
        left = shared.col
        right = shared.row + start
        similarity = shared.data / np.minimum(self._rare_counts[left], self._rare_counts[right])
        [selected] = np.nonzero((left < right) & (similarity >= _MIN_SHARED_SHINGLES))
        selected = selected[np.lexsort((left[selected], -similarity[selected], right[selected]))]
        ranks = np.arange(len(selected)) - np.searchsorted(right[selected], right[selected])
        selected = selected[ranks < _MAX_CANDIDATES]
        return left[selected], right[selected], similarity[selected]

    def get_field(self, example_index: int, field_index: int) -> _Field:
        index = example_index * self.field_count + field_index
        span = slice(self._offsets[index], self._offsets[index + 1] - len(_PADDING))
        return _Field(self._texts[index], self._words[span], self._is_specific[span], self._is_specific_at_edge[span])


def _format_text(value: object) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else format_canonical_json(value).replace("\\n", "\n")


def _split_words(text: str) -> list[str]:
    return text.lower().translate(_ASCII_SEPARATORS).split() if text.isascii() else _WORD.findall(fold_case(text))


def _get_label_key(expected: Mapping[str, Any]) -> str:
    """Build a key from the short labels. Long labels are omitted, because they can differ in wording alone."""
    texts = ((name, _format_text(value)) for name, value in sorted(expected.items()))
    return "\0".join(
        f"{name}={fold_case(text)}" for name, text in texts if len(_split_words(text)) <= _MAX_SHORT_LABEL_WORDS
    )


def _identify_shingles(
    word_ids: NDArray[np.uint32], example_ids: NDArray[np.int32]
) -> tuple[NDArray[np.int32], NDArray[np.bool]]:
    """Return, per shingle, an id that equal shingles share, and whether it is the first of them in its example."""
    size = len(example_ids)
    hashes = np.zeros(size, np.uint64)
    halves = hashes.view(np.uint32)
    for shift in range(_SHINGLE_SIZE):
        hashes += word_ids[shift : shift + size]
        hashes *= _HASH_MULTIPLIER
        halves[::2] ^= halves[1::2]
    # With the position in its low bits, one in-place sort replaces a much slower argsort.
    position_mask = np.uint64(2 ** size.bit_length() - 1)
    hashes &= ~position_mask
    hashes |= np.arange(size, dtype=np.uint32)
    hashes.sort()
    order = hashes.astype(np.uint32)
    order &= np.uint32(position_mask)
    hashes &= ~position_mask
    starts_run = np.concatenate(([True], hashes[1:] != hashes[:-1]))
    del hashes, halves
    is_first = np.empty(size, np.bool)
    is_first[order] = starts_run | (np.diff(example_ids[order], prepend=np.int32(0)) != 0)
    shingle_ids = np.empty(size, np.int32)
    shingle_ids[order] = np.cumsum(starts_run, dtype=np.int32) - 1
    return shingle_ids, is_first


def _count_ids(ids: NDArray[np.int32]) -> NDArray[np.uint8]:
    """Count each id, up to _MAX_FREQUENCY. `np.bincount` would need four times the memory."""
    counts = np.zeros(ids.max() + 1, np.int32)
    np.add.at(counts, ids, np.int32(1))
    return counts.clip(max=_MAX_FREQUENCY, out=counts).astype(np.uint8)


def _spread_to_words(frequencies: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return, per word, the highest frequency among the shingles that contain it."""
    highest = frequencies.copy()
    for shift in range(1, _SHINGLE_SIZE):
        np.maximum(highest[:-shift], frequencies[shift:], out=highest[:-shift])
    return highest


def _is_near_duplicate(corpus: _Corpus, left: int, right: int) -> bool:
    """Return whether all fields match. Short fields, such as a date or a name, may differ if enough text is shared."""
    shared_count = 0
    has_other_metadata = False
    for field_index in range(corpus.field_count):
        a = corpus.get_field(left, field_index)
        b = corpus.get_field(right, field_index)
        if a.words == b.words:
            shared_count += a.is_specific.count(1)
        elif max(len(a.words), len(b.words)) <= _MAX_METADATA_WORDS:
            has_other_metadata = True
        elif word_count := _count_shared_words(a, b):
            shared_count += word_count
        else:
            return False
    return shared_count >= (_MIN_WORDS_TO_REPLACE_ID if has_other_metadata else 1)


def _count_shared_words(a: _Field, b: _Field) -> int:
    """Count the shared words outside template text. Return 0 if the fields are not near-duplicates."""
    blocks = [
        _Block(max(a.is_specific.count(1, i, i + size), b.is_specific.count(1, j, j + size)), i, j, size)
        for i, j, size in Indel.editops(a.words, b.words).as_matching_blocks()
    ]
    if not (shared_count := sum(block.specific_count for block in blocks)):
        return 0
    edit_count = max(len(a.words), len(b.words)) - sum(block.size for block in blocks)
    is_near = _has_few_edits(a, b, edit_count, shared_count) or _differ_at_edges(a, b, blocks)
    return shared_count if is_near else 0


def _has_few_edits(a: _Field, b: _Field, edit_count: int, shared_count: int) -> bool:
    if shared_count < _MIN_WORDS_TO_EDIT or edit_count > min(shared_count // 4, 3 + shared_count // 10):
        return False
    return shared_count >= _MIN_WORDS_TO_REPLACE_ID or not _is_id_replaced(a, b)


def _is_id_replaced(a: _Field, b: _Field) -> bool:
    a_ids, b_ids = (set(_ID.findall(field.text)) for field in (a, b))
    return bool(a_ids - b_ids and b_ids - a_ids)


def _differ_at_edges(a: _Field, b: _Field, blocks: list[_Block]) -> bool:
    """Return whether the fields share a core, and the remaining words could be a greeting and a signature."""
    # A word or two that signatures share by chance does not extend the core.
    min_anchor_count = min(3, max(blocks).specific_count)
    anchors = [index for index, block in enumerate(blocks) if block.specific_count >= min_anchor_count]
    core = blocks[anchors[0] : anchors[-1] + 1]
    shared_count = sum(block.specific_count for block in core)
    matched_count = sum(block.size for block in core)
    a_start = core[0].a_start
    a_end = core[-1].a_start + core[-1].size
    b_start = core[0].b_start
    b_end = core[-1].b_start + core[-1].size
    edit_count = max(a_end - a_start, b_end - b_start) - matched_count
    replaced_count, edge_count = sorted((a.count_edge_words(a_start, a_end), b.count_edge_words(b_start, b_end)))
    if edit_count and not _has_few_edits(a, b, edit_count, shared_count):
        return False
    if not edge_count and matched_count >= _MIN_WORDS_TO_EDIT:
        return True
    if matched_count < _MIN_CORE_WORDS or edge_count > min(2 * shared_count, _MAX_EDGE_WORDS + shared_count // 10):
        return False
    if replaced_count > 2 + shared_count // 2:  # both have a distinct sentence
        return False
    if shared_count >= max(_MIN_WORDS_TO_REPLACE_ID, 2 * edge_count):
        return True
    if edge_count <= _MAX_METADATA_WORDS and _is_id_replaced(a, b):
        return False
    return {a_start, a_end} <= a.find_clause_boundaries() and {b_start, b_end} <= b.find_clause_boundaries()
