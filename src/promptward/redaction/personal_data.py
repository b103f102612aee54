"""Detects personal data in text, by its shape or by the phrase that introduces it."""

import re
from collections.abc import Iterator
from functools import cache

from promptward.redaction.identifiers import DIGIT_RUN, EMAIL_ADDRESS, IBAN

_NAME = r"[A-ZÀ-ÖØ-Þ][a-zß-öø-ÿ]{1,30}(?:['-]?[A-Z][a-z]{1,30})?"
_FULL_NAME = rf"{_NAME}(?: [A-Z]\.)? (?:O'|van |von |de )?{_NAME}"
_GIVEN_NAMES = """
Aaron Adam Ahmed Aisha Alan Albert Alex Alexander Ali Alice Amanda Amir Amy Ana Andrea Andrew Angela Ann Anna Anne
Anthony Antonio Barbara Ben Benjamin Betty Bob Brian Carlos Carol Catherine Charles Chloe Chris Christopher Claire
Daniel David Deborah Diana Donald Dorothy Edward Elena Elizabeth Emily Emma Eric Eva Fatima Frank Gary George Grace
Hannah Hans Harry Helen Henry Ian Isabel Ivan Jack Jacob James Jane Jason Jean Jeff Jennifer Jessica Joe John Jonathan
Jose José Joseph Joshua Juan Julia Julie Karen Kate Kenneth Kevin Laura Linda Lisa Lucy Luis Margaret Maria Marie Mark
Martin Mary Matthew Mei Melissa Michael Michelle Mike Mohammed Muhammad Nancy Nicholas Nicole Olga Oliver Olivia Omar
Pablo Patricia Patrick Paul Peter Pierre Priya Rachel Rahul Raj Rebecca Richard Robert Ruth Ryan Sam Samuel Sandra Sara
Sarah Scott Sharon Simon Sofia Sophie Stephen Steve Steven Susan Thomas Timothy Tom Wei William Yuki
"""
_STREET_TYPES = (
    "street|st|road|rd|avenue|ave|boulevard|blvd|lane|ln|drive|terrace|crescent|close|court|place|square|way|row"
)
_CONDITIONS = (
    r"adhd|alzheimer\w*|anxiety disorder|arthritis|asthma|autis\w+|bipolar|cancer|chemotherapy|dementia|depression|"
    r"diabet\w+|dialysis|epilep\w+|hepatitis|hiv|hypertension|leuka?emia|miscarriage|multiple sclerosis|parkinson\w*|"
    r"pregnan\w+|ptsd|schizophreni\w+|tumou?r"
)
_DIGIT = re.compile(r"\d")
_DATE = re.compile(r"\d{4}[.-]\d\d[.-]\d\d(?: \d\d)?|\d\d?[.-]\d\d?[.-]\d{4}(?: \d\d)?")
# Each of these matches only text with a digit. A group, where there is one, is the identifying value.
_NUMBER_PATTERNS = (
    IBAN,
    DIGIT_RUN,
    rf"\b\d{{1,5}}[A-Za-z]?,? (?:{_NAME} ){{1,3}}(?i:{_STREET_TYPES})\b",
    r"(?i:\b\d{1,5}[a-z]?,? (?:(?!(?:the|a|my|of)\b)[a-z]{2,20} ){1,2}(?:street|road|avenue|boulevard|lane)\b)",
    r"\b[A-ZÄÖÜ][\w-]{1,30} ?(?i:stra(?:ß|ss)e|str\.|weg|platz|gasse|allee|straat|laan|gatan|vej) \d{1,4}\b",
    rf"\b\d{{1,4}},? (?i:rue|avenue|boulevard|chemin) (?:(?:de|du|des|la) ){{0,2}}{_NAME}",
    rf"\b(?:Calle|Avenida|Rua|Via|Piazza) (?:{_NAME},? ){{1,3}}\d{{1,4}}\b",
    r"\b[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}\b|(?<=, )[A-Z]{2} \d{5}\b|(?i:\bp\.? ?o\.? box \d+)",
)
_NAME_PATTERNS = (
    rf"\b(?:Mrs?|Ms|Miss|Mx|Dr|Prof|Herr|Frau|Mme|Sra?)\.? {_NAME}(?: {_NAME})?",
    rf"(?i:\b(?:name is|name's|name of|name:|regards,|sincerely,))\s{{1,9}}({_NAME}(?: {_NAME})?)",
    rf"(?i:\b(?:i am|i'm|this is|under|(?:my|the) name|patient:?|customer:?|thanks,|signed,?))\s{{1,9}}({_FULL_NAME})",
    rf"\b(?=(?:{'|'.join(_GIVEN_NAMES.split())}) ){_FULL_NAME}",
)
# Product and place names match too, so this counts only in a text whose author writes about themselves.
_CAPITALIZED_PAIR = rf"(?:(?<=[a-z,:] )|^(?={_FULL_NAME}(?:$|,| here))){_FULL_NAME}"
_FIRST_PERSON = r"\b(?:I|[Mm]y|me|[Ww]e|[Oo]ur|here)\b"
# These show that a text is about a person, without a value that identifies one.
_SENSITIVE_PATTERNS = (
    r"\b(?:my name is|date of birth|dob|i was born|diagnosed with|diagnosis(?::| of| is| was))(?!\w)",
    rf"\b(?:i|my|he|she|his|her|patient)\b[^.?!\n]{{0,40}}?\b(?:{_CONDITIONS})\b",
)


def find_identifying_values(text: str) -> Iterator[str]:
    """Yield each email address, account or telephone number, postal address and name that `text` contains."""
    pattern = _compile_identifying_pattern(has_at_sign="@" in text, has_digit=bool(_DIGIT.search(text)))
    for match in pattern.finditer(text):
        if not _DATE.fullmatch(value := match[match.lastindex or 0]):
            yield value


def contains_personal_data(text: str) -> bool:
    return bool(
        any(find_identifying_values(text))
        or _compile_sensitive_pattern().search(text)
        or (re.search(_CAPITALIZED_PAIR, text) and re.search(_FIRST_PERSON, text))
    )


@cache
def _compile_identifying_pattern(*, has_at_sign: bool, has_digit: bool) -> re.Pattern[str]:
    """Omit the alternatives that cannot match, since each one is tried at every position."""
    return re.compile("|".join([*[EMAIL_ADDRESS] * has_at_sign, *_NUMBER_PATTERNS * has_digit, *_NAME_PATTERNS]))


@cache
def _compile_sensitive_pattern() -> re.Pattern[str]:
    return re.compile("|".join(_SENSITIVE_PATTERNS), re.IGNORECASE)
