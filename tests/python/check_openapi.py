"""Checks a simulator's answers against HashiCorp's OpenAPI description.

Usage: check_openapi.py DESCRIPTION ADDRESS TOKEN

It tries every GET and POST in the description with every id that earlier answers
gave, so a route that the simulator gains is checked without being named here. It is
stricter than the description in one way: a key that the description does not have
is an error, since otherwise a misspelt key would pass.
"""

import http.client
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from jsonschema import Draft4Validator, FormatChecker, ValidationError

MEDIA_TYPE = "application/vnd.api+json"

# Where the simulator departs from the description; docs/simulator.md gives the
# reasons. A difference that no answer shows fails the check too.
KNOWN_DIFFERENCES = {
    'runs.status is "post_plan_awaiting_decision"',
    'runs.status is "pre_apply_awaiting_decision"',
    "runs.status-timestamps.plan-queueable-at exists",
    "state-version-outputs.value exists",
    "ingress-attributes.pull-request-number is null",
    "ingress-attributes.pull-request-title is null",
    "ingress-attributes.pull-request-url is null",
    "POST /runs/{}/actions/apply body is null",
    "GET /policy-checks/{}/output answers 204",
    "GET /policy-checks/{}/output answers 302",
    "GET /organizations/{}/varsets body.meta.pagination exists",
    "GET /organizations/{}/projects body.meta.pagination exists",
    "GET /workspaces/{}/varsets body.meta.pagination exists",
    "GET /configuration-versions/{}/ingress-attributes body.data exists",
    "GET /configuration-versions/{}/ingress-attributes body lacks attributes",
    "GET /configuration-versions/{}/ingress-attributes body lacks type",
}

INCLUDES = {
    "/runs/{}": "plan,apply,created_by,cost_estimate,workspace,task_stages,"
    "tf_policy_evaluations,configuration_version.ingress_attributes",
    "/runs/{}/task-stages": "task_results,policy_evaluations",
    "/workspaces/{}": "current_run,locked_by,project",
}

FORMATS = FormatChecker(formats=())


@FORMATS.checks("date-time", raises=ValueError)
def has_time_zone(value: object) -> bool:
    return not isinstance(value, str) or bool(datetime.fromisoformat(value).tzinfo)


def tighten(node: Any) -> Any:
    """Turns OpenAPI 3.0 into JSON Schema, and closes objects to unknown keys."""
    if isinstance(node, list):
        return [tighten(item) for item in node]
    if not isinstance(node, dict):
        return node
    schema = {key: tighten(value) for key, value in node.items()}
    if schema.get("type") == "object" and schema.get("properties"):
        schema.setdefault("additionalProperties", False)
    for member in schema.get("allOf", []):
        # Each member names only some of the keys.
        member.pop("additionalProperties", None)
    if schema.get("nullable") is True:
        return {"anyOf": [{"type": "null"}, schema]}
    return schema


def describe(error: ValidationError, body: Any) -> Iterator[str]:
    """Names each violation by the resource type it is in, not by the route."""
    if error.context:
        for cause in error.context:
            if cause.validator_value != "null":
                yield from describe(cause, body)
        return
    node, place = body, ["document"]
    for key in error.absolute_path:
        node = node[key]
        if isinstance(node, dict) and "attributes" in node:
            place = [node["type"]]
        elif isinstance(key, str) and key != "attributes":
            place.append(key)
    where = ".".join(place)
    if error.validator == "additionalProperties":
        for key in node.keys() - error.schema["properties"].keys():
            yield f"{where}.{key} exists"
    elif error.validator == "required":
        for key in set(error.validator_value) - node.keys():
            yield f"{where} lacks {key}"
    elif error.validator in ("enum", "type", "format"):
        yield f"{where} is {json.dumps(node)}"
    else:
        yield f"{where}: {error.message}"


class Check:
    def __init__(self, description: Any, address: str, token: str) -> None:
        self.paths = description["paths"]
        self.components = tighten(description["components"])
        self.connection = http.client.HTTPConnection(urlsplit(address).netloc)
        self.headers = {"Authorization": f"Bearer {token}", "Content-Type": MEDIA_TYPE}
        self.ids: dict[str, set[str]] = defaultdict(set)
        self.covered: set[str] = set()
        self.violations: dict[str, str] = {}
        self.answers = 0

    def violations_of(self, schema: Any, body: Any) -> Iterator[str]:
        root = {**tighten(schema), "components": self.components}
        for error in Draft4Validator(root, format_checker=FORMATS).iter_errors(body):
            yield from describe(error, body)

    def violations_of_resource(self, resource: Any) -> Iterator[str]:
        name = resource["type"]
        if name not in self.components["schemas"]:
            name = name.removesuffix("s")
        data = {"$ref": f"#/components/schemas/{name}"}
        return self.violations_of({"properties": {"data": data}}, {"data": resource})

    def learn(self, node: Any) -> None:
        """Remembers the id of every resource that an answer mentions."""
        if isinstance(node, dict):
            if "id" in node and "type" in node:
                self.ids[node["type"]].add(node["id"])
            if node.get("type") == "workspaces" and "attributes" in node:
                self.ids["{workspace_name}"].add(node["attributes"]["name"])
            node = list(node.values())
        if isinstance(node, list):
            for item in node:
                self.learn(item)

    def fill(self, template: str) -> list[str]:
        """Every path that known ids make of a template."""
        paths, previous = [""], ""
        for segment in template.strip("/").split("/"):
            values = [segment]
            if segment.startswith("{"):
                values = sorted(self.ids[segment] or self.ids[previous])
            paths = [f"{path}/{value}" for path in paths for value in values]
            previous = segment
        return paths

    def body_for(self, path: str) -> str | None:
        kind = path.rpartition("/")[2]
        workspace = {"type": "workspaces", "id": min(self.ids["workspaces"])}
        fields = {
            "runs": {"relationships": {"workspace": {"data": workspace}}},
            "notification-configurations": {
                "attributes": {"name": "chat", "destination-type": "slack"}
            },
            "comments": {"attributes": {"body": "Looks fine"}},
            "configuration-versions": {"attributes": {"speculative": True}},
        }.get(kind)
        return json.dumps({"data": {"type": kind, **fields}}) if fields else None

    def call(self, method: str, template: str, path: str) -> None:
        shape = re.sub(r"\{\w+\}", "{}", template)
        query = f"?page%5Bsize%5D=100&include={INCLUDES.get(shape, '')}"
        request = self.body_for(path) if method == "POST" else None
        self.connection.request(method, f"/api/v2{path}{query}", request, self.headers)
        response = self.connection.getresponse()
        text = response.read()
        if response.status == 404:
            return
        self.answers += 1
        operation = f"{method} {shape}"
        if response.status < 400:
            self.covered.add(operation)
        body = json.loads(text) if text else None
        self.learn(body)
        responses = self.paths[template][method.lower()]["responses"]
        for violation in self.judge(responses, operation, response.status, body):
            self.violations.setdefault(violation, operation)

    def judge(
        self, responses: Any, operation: str, status: int, body: Any
    ) -> Iterator[str]:
        fallback = responses.get("default") if status >= 400 else None
        described = responses.get(str(status), fallback)
        if described is None:
            yield f"{operation} answers {status}"
            return
        if "$ref" in described:
            name = described["$ref"].rpartition("/")[2]
            described = self.components["responses"][name]
        schema = described.get("content", {}).get(MEDIA_TYPE, {}).get("schema")
        # Few routes describe `included`, so each resource meets its own type's schema.
        for resource in body.pop("included", []) if body else []:
            yield from self.violations_of_resource(resource)
        if schema:
            for violation in self.violations_of(schema, body):
                yield re.sub("^document", f"{operation} body", violation)

    def sweep(self, method: str) -> None:
        """Calls every operation, until no answer gives a new id."""
        done: set[str] = set()
        while todo := [
            (template, path)
            for template, operations in self.paths.items()
            if method.lower() in operations
            for path in self.fill(template)
            if path not in done
        ]:
            for template, path in todo:
                done.add(path)
                self.call(method, template, path)

    def can_fail(self) -> bool:
        wrong = {"status": "done", "created-at": "today", "has_changes": True}
        found = self.violations_of_resource({"type": "runs", "attributes": wrong})
        return len(list(found)) == len(wrong)


def main() -> int:
    description, address, token = sys.argv[1:]
    check = Check(json.loads(Path(description).read_bytes()), address, token)
    for method in ("GET", "POST", "GET"):
        check.sweep(method)

    found = check.violations
    problems = [f"{v} ({found[v]})" for v in sorted(found.keys() - KNOWN_DIFFERENCES)]
    problems += [f"not seen: {v}" for v in sorted(KNOWN_DIFFERENCES - found.keys())]
    if not check.can_fail():
        problems.append("a run that is wrong on purpose passed")
    print(*sorted(check.covered), sep="\n")
    print(f"{check.answers} answers checked", *problems, sep="\n", file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
