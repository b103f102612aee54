from hypothesis import given
from hypothesis import strategies as st

from promptward.prompts.passages import PassageIndex

words = st.lists(st.sampled_from(["a", "B", "c_d", "é", "É", "7", "straße"]), max_size=12)
separators = st.sampled_from([" ", "\n", ", ", "-", "\u00a0"])


@given(words, words.filter(lambda passage: len(passage) >= 5), words, separators)
def test_filter_accepts_every_text_that_shares_five_words(before, passage, after, separator):
    index = PassageIndex(" ".join(passage), "")
    assert index.may_share_passage(separator.join([*before, *passage, *after]).upper())


def test_filter_rejects_a_text_with_the_same_words_in_another_order():
    assert not PassageIndex("one two three four five six", "").may_share_passage("six five four three two one")
