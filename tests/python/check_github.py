"""Checks recorded exchanges against one of GitHub's OpenAPI descriptions.

Usage: check_github.py DESCRIPTION LOG    (prints the operations that were used)

A request must be valid, with no key that the description lacks. The answers come from
a stand-in that leaves most fields out, so only those that it has are checked.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

from jsonschema import Draft4Validator

description, log = (json.loads(Path(it).read_text()) for it in sys.argv[1:])


def resolve(node: Any) -> Any:
    while "$ref" in node:
        target = description
        for key in node["$ref"].split("/")[1:]:
            target = target[key]
        node = target
    return node


def find_operation(method: str, path: str) -> dict[str, Any]:
    # As in a router, the template with the fewest parameters wins.
    for template in sorted(description["paths"], key=lambda it: it.count("{")):
        operation = description["paths"][template].get(method.lower())
        if operation and re.fullmatch(re.sub(r"{[^}]+}", "[^/]+", template), path):
            return operation
    sys.exit(f"{method} {path} is not in the description")


def check_fields(value: Any, schema: Any, place: str) -> None:
    schema = resolve(schema)
    if alternatives := schema.get("oneOf") or schema.get("anyOf"):
        schema = resolve(alternatives[0])
    if isinstance(value, list):
        for item in value:
            check_fields(item, schema["items"], place)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key not in schema["properties"]:
                sys.exit(f"{place} has no field {key}")
            check_fields(item, schema["properties"][key], f"{place}.{key}")
    elif value is not None or not schema.get("nullable"):
        Draft4Validator(schema).validate(value)


used = set()
for exchange in log:
    operation = find_operation(exchange["method"], exchange["path"])
    name = operation["operationId"]
    used.add(name)
    parameters = {resolve(it)["name"] for it in operation.get("parameters", [])}
    if unknown := set(exchange["query"]) - parameters:
        sys.exit(f"{name} takes no {unknown}")
    if exchange["body"] is not None:
        schema = operation["requestBody"]["content"]["application/json"]["schema"]
        whole = {**schema, "components": description["components"]}
        Draft4Validator(whole).validate(exchange["body"])
        check_fields(exchange["body"], schema, f"the request of {name}")
    answer = resolve(operation["responses"][str(exchange["status"])])
    schema = answer["content"]["application/json"]["schema"]
    check_fields(exchange["answer"], schema, f"the answer of {name}")
print("\n".join(sorted(used)))
