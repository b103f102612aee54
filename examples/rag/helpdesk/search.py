"""Keyword search over the articles."""

import json
import re
from pathlib import Path

ARTICLES: list[str] = json.loads((Path(__file__).parent / "articles.json").read_text(encoding="utf-8"))


def split_words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def find_articles(query: str, count: int = 2) -> list[str]:
    """Return the articles whose titles share the most words with `query`."""
    words = split_words(query)
    return sorted(ARTICLES, key=lambda article: -len(words & split_words(article.partition(":")[0])))[:count]
