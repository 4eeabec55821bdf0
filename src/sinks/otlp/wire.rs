//! As much of OTLP's protobuf as a trace of ours needs. The tags are those of `opentelemetry.proto.trace.v1`.

use prost::Message;

pub const INTERNAL: i32 = 1;
pub const SERVER: i32 = 2;
pub const STATUS_ERROR: i32 = 2;

#[derive(Message)]
struct ExportRequest {
    #[prost(message, required, tag = 1)]
    resource_spans: ResourceSpans,
}

#[derive(Message)]
struct ResourceSpans {
    #[prost(message, required, tag = 1)]
    resource: Resource,
    #[prost(message, required, tag = 2)]
    scope_spans: ScopeSpans,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = 1)]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct ScopeSpans {
    #[prost(message, required, tag = 1)]
    scope: Scope,
    #[prost(message, repeated, tag = 2)]
    spans: Vec<Span>,
}

#[derive(Message)]
struct Scope {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    version: String,
}

#[derive(Message)]
pub struct Span {
    #[prost(bytes = "vec", tag = 1)]
    pub trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = 2)]
    pub span_id: Vec<u8>,
    #[prost(bytes = "vec", tag = 4)]
    pub parent_span_id: Vec<u8>,
    #[prost(string, tag = 5)]
    pub name: String,
    #[prost(int32, tag = 6)]
    pub kind: i32,
    #[prost(fixed64, tag = 7)]
    pub start_time_unix_nano: u64,
    #[prost(fixed64, tag = 8)]
    pub end_time_unix_nano: u64,
    #[prost(message, repeated, tag = 9)]
    pub attributes: Vec<KeyValue>,
    #[prost(message, optional, tag = 15)]
    pub status: Option<Status>,
}

#[derive(Message)]
pub struct Status {
    #[prost(int32, tag = 3)]
    pub code: i32,
}

#[derive(Message)]
pub struct KeyValue {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(message, required, tag = 2)]
    pub value: AnyValue,
}

/// A `oneof`: exactly one is set.
#[derive(Message)]
pub struct AnyValue {
    #[prost(string, optional, tag = 1)]
    pub text: Option<String>,
    #[prost(int64, optional, tag = 3)]
    pub number: Option<i64>,
}

impl KeyValue {
    pub fn text(key: &str, text: String) -> Self {
        Self {
            key: key.to_owned(),
            value: AnyValue {
                text: Some(text),
                number: None,
            },
        }
    }

    pub fn number(key: &str, number: i64) -> Self {
        Self {
            key: key.to_owned(),
            value: AnyValue {
                text: None,
                number: Some(number),
            },
        }
    }
}

pub fn encode(spans: Vec<Span>) -> Vec<u8> {
    let (name, version) = ("runbell".to_owned(), env!("CARGO_PKG_VERSION").to_owned());
    let attributes = vec![
        KeyValue::text("service.name", name.clone()),
        KeyValue::text("service.version", version.clone()),
    ];
    let resource_spans = ResourceSpans {
        resource: Resource { attributes },
        scope_spans: ScopeSpans {
            scope: Scope { name, version },
            spans,
        },
    };
    ExportRequest { resource_spans }.encode_to_vec()
}
