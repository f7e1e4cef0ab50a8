"""Search templates, which only the engine can render."""

import msgspec

from es_rerank.protocol.body import UNREADABLE, Body, decode_members, read_body
from es_rerank.protocol.outcome import skipped

IGNORED_PARAMS = frozenset({"from", "size"})
"""The template endpoint accepts these and takes no notice of them."""

_SHARED_PARAMS = IGNORED_PARAMS | frozenset(
    """allow_no_indices ccs_minimize_roundtrips error_trace expand_wildcards filter_path human
    ignore_unavailable preference pretty rest_total_hits_as_int routing search_type
    typed_keys""".split()
)
_FLAGS = ("explain", "profile")


def require_known_params(params: dict[str, str]) -> None:
    """Other parameters mean one thing to `_search` and another to `_search/template`."""
    if not params.keys() <= _SHARED_PARAMS:
        raise skipped("template")


def rendered_search(template: Body, rendering: bytes) -> Body:
    """The search that a template stands for, given the answer of `_render/template`."""
    try:
        output = decode_members(rendering)["template_output"]
        search = read_body(msgspec.json.format(output, indent=-1))  # One line, for an `_msearch`.
    except (*UNREADABLE, KeyError):
        raise skipped("template") from None
    # The engine lets the request's own flags override the template's, even when they are absent.
    for flag in _FLAGS:
        search.members.pop(flag, None)
        search.values.pop(flag, None)
        if flag in template.members:
            search.members[flag] = template.members[flag]
    options = template.options if template.had_options else search.options
    return Body(search.values, search.members, options)
