"""Limitations of a server that its responses revealed."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class ServerLimitations:
    """What a server has rejected, so that later searches avoid it and `doctor` can report it.

    Attributes:
        unsupported_resource_types: Types that the server neither declares nor searches.
        rejected_parameters: Pairs of a resource type and a search parameter.
        rejects_post_search: True if `POST [type]/_search` is unavailable or ignores its form.
        sortable_resource_types: Types for which the server was seen to apply `_sort`.
    """

    unsupported_resource_types: set[str] = field(default_factory=set)
    rejected_parameters: set[tuple[str, str]] = field(default_factory=set)
    rejects_post_search: bool = False
    sortable_resource_types: set[str] = field(default_factory=set)
