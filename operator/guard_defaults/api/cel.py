"""Building CEL expressions, for the CRD's rules and the webhooks' match conditions.

Other people's text gets into an expression only through `literal`.
"""

import json
from collections.abc import Iterable


def literal(value: object) -> str:
    """A string, number or boolean, or a list or map whose values all have one type.

    CEL reads JSON's escapes, except for surrogate pairs. So text outside ASCII is not escaped.
    """
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def all_of(tests: Iterable[str]) -> str:
    return " && ".join(f"({test})" for test in tests if test != "true") or "true"


def any_of(tests: Iterable[str]) -> str:
    return " || ".join(f"({test})" for test in tests) or "false"


def negated(test: str) -> str:
    return f"!({test})"
