//! [W3C trace context](https://www.w3.org/TR/trace-context/), by which a pipeline names its own span.

use super::names::checked_string;

checked_string!(
    /// The value of a `traceparent` header.
    TraceParent, "a traceparent of version 00", |text: &str| span_of(text).is_some()
);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SpanContext {
    pub trace: [u8; 16],
    pub span: [u8; 8],
}

impl TraceParent {
    pub fn span(&self) -> Option<SpanContext> {
        span_of(&self.0)
    }
}

fn span_of(text: &str) -> Option<SpanContext> {
    use hex::FromHex;
    let ["00", trace, span, flags] = Vec::from_iter(text.splitn(5, '-'))[..] else {
        return None;
    };
    <[u8; 1]>::from_hex(flags).ok()?;
    let (trace, span) = (
        FromHex::from_hex(trace).ok()?,
        FromHex::from_hex(span).ok()?,
    );
    (trace != [0; 16] && span != [0; 8]).then_some(SpanContext { trace, span })
}
