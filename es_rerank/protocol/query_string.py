"""The words of Lucene's query-string syntax, without its operators."""

import re
from dataclasses import dataclass
from itertools import groupby


@dataclass(frozen=True, slots=True)
class Clause:
    """Text that a query scores documents by."""

    text: str
    fields: tuple[str, ...] = ()
    """Empty when the clause searches the default fields."""
    partial: bool = False
    """A word in it is only the beginning, or a piece, of what is sought."""
    fuzzy: bool = False


_TOKEN = re.compile(
    r"""
      "(?P<phrase>(?:\\.|[^"\\])*)"?
    | (?P<open>\() | (?P<close>\))
    | (?P<negation>[-!](?=\S)|NOT(?=[\s("]))
    | (?P<ignored>(?:AND|OR)(?=[\s("])|[~^][\d.]*)
    | (?P<not_text>[\[{][^\]}]*[\]}]?|/(?:\\.|[^/\\])*/|[<>]=?[^\s()]+)
    | (?P<term>(?:\\.|[^\s()"~^:\[\]{}|&+\\-])(?:\\.|[^\s()"~^:\[\]{}|\\])*)(?P<field>:)?
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_WILDCARD = re.compile(r"(?<!\\)[*?]")
_LITERAL_IN_SIMPLE_SYNTAX = re.compile(r"(?<!\\)(?:[:\[\]{}/^<>!?]|\b(?:AND|OR|NOT)\b)")


def read_query_string(source: str, fields: tuple[str, ...]) -> list[Clause]:
    """One clause per run of words that search the same fields. Negated parts are left out."""
    words: list[Clause] = []
    groups = [(fields, False)]
    scope, negated = groups[0]
    for token in _TOKEN.finditer(source):
        match token.lastgroup:
            case "ignored":
                continue
            case "negation":
                negated = True
                continue
            case "field":
                scope = (_ESCAPE.sub(r"\1", token["term"]),)
                continue
            case "open":
                groups.append((scope, negated))
            case "close" if len(groups) > 1:
                groups.pop()
            case "phrase" if not negated:
                words.append(Clause(_ESCAPE.sub(r"\1", token["phrase"]), scope))
            case "term" if not negated and scope != ("_exists_",):
                # A question mark at the end is punctuation to the person who typed it.
                term = token["term"].rstrip("?")
                bare = _WILDCARD.sub("", term)
                misspelt = source.startswith("~", token.end())
                words.append(Clause(_ESCAPE.sub(r"\1", bare), scope, bare != term, misspelt))
        scope, negated = groups[-1]

    runs = [list(run) for _, run in groupby((w for w in words if w.text), lambda w: w.fields)]
    return [
        Clause(
            " ".join(word.text for word in run),
            run[0].fields,
            any(word.partial for word in run),
            any(word.fuzzy for word in run),
        )
        for run in runs
    ]


def read_simple_query_string(source: str, fields: tuple[str, ...]) -> list[Clause]:
    """`simple_query_string` is the same syntax with fewer special characters."""
    return read_query_string(_LITERAL_IN_SIMPLE_SYNTAX.sub(r"\\\g<0>", source), fields)
