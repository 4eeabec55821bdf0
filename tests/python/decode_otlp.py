"""Decodes OTLP requests, given in hex, with OpenTelemetry's own package, and prints their spans as JSON."""

import json
import sys

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
)
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status


def attributes(pairs):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in pairs}


spans = []
for body in sys.argv[1:]:
    request = ExportTraceServiceRequest.FromString(bytes.fromhex(body))
    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size, "a field is not in the protocol"
    [resource] = request.resource_spans
    assert attributes(resource.resource.attributes)["service.name"] == "runbell"
    for span in resource.scope_spans[0].spans:
        spans.append(
            {
                "trace": span.trace_id.hex(),
                "id": span.span_id.hex(),
                "parent": span.parent_span_id.hex(),
                "name": span.name,
                "kind": Span.SpanKind.Name(span.kind),
                "status": Status.StatusCode.Name(span.status.code),
                "start": span.start_time_unix_nano // 10**9,
                "end": span.end_time_unix_nano // 10**9,
                **attributes(span.attributes),
            }
        )
print(json.dumps(spans))
