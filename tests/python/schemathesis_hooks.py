"""Tells schemathesis what the API description cannot."""

from typing import Any

import schemathesis


@schemathesis.hook
def filter_case(context: Any, case: schemathesis.Case) -> bool:
    """An empty query parameter counts as absent, whatever its type."""
    return all(value not in ("", [], {}) for value in (case.query or {}).values())
