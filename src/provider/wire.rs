//! As much of plugin protocol 6 as the provider needs. The tags are those of `tfplugin6.6.proto`.

use std::collections::BTreeMap;

use prost::Message;

pub const ERROR: i32 = 1;
pub const WARNING: i32 = 2;

#[derive(Message)]
pub struct DynamicValue {
    #[prost(bytes, tag = 1)]
    pub msgpack: Vec<u8>,
}

#[derive(Message)]
pub struct RawState {
    #[prost(bytes, tag = 1)]
    pub json: Vec<u8>,
}

#[derive(Message)]
pub struct Diagnostic {
    #[prost(int32, tag = 1)]
    pub severity: i32,
    #[prost(string, tag = 2)]
    pub summary: String,
    #[prost(string, tag = 3)]
    pub detail: String,
    #[prost(message, optional, tag = 4)]
    pub attribute: Option<AttributePath>,
}

#[derive(Message)]
pub struct AttributePath {
    #[prost(message, repeated, tag = 1)]
    pub steps: Vec<Step>,
}

#[derive(Message)]
pub struct Step {
    #[prost(string, tag = 1)]
    pub attribute_name: String,
}

#[derive(PartialEq, Message)]
pub struct Schema {
    #[prost(int64, tag = 1)]
    pub version: i64,
    #[prost(message, required, tag = 2)]
    pub block: Block,
}

#[derive(PartialEq, Message)]
pub struct Block {
    #[prost(message, repeated, tag = 2)]
    pub attributes: Vec<Attribute>,
    #[prost(string, tag = 4)]
    pub description: String,
}

#[derive(PartialEq, Message)]
pub struct Attribute {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(bytes, tag = 2)]
    pub of_type: Vec<u8>,
    #[prost(string, tag = 3)]
    pub description: String,
    #[prost(bool, tag = 4)]
    pub required: bool,
    #[prost(bool, tag = 5)]
    pub optional: bool,
    #[prost(bool, tag = 6)]
    pub computed: bool,
    #[prost(bool, tag = 7)]
    pub sensitive: bool,
}

#[derive(Message)]
pub struct Capabilities {
    #[prost(bool, tag = 1)]
    pub plan_destroy: bool,
    #[prost(bool, tag = 3)]
    pub move_resource_state: bool,
}

#[derive(Message)]
pub struct SchemaResponse {
    #[prost(message, required, tag = 1)]
    pub provider: Schema,
    #[prost(btree_map = "string, message", tag = 2)]
    pub resources: BTreeMap<String, Schema>,
    #[prost(btree_map = "string, message", tag = 3)]
    pub data_sources: BTreeMap<String, Schema>,
    #[prost(message, required, tag = 6)]
    pub capabilities: Capabilities,
}

/// To validate a resource or a data source, or to read a data source.
#[derive(Message)]
pub struct ConfigRequest {
    #[prost(string, tag = 1)]
    pub type_name: String,
    #[prost(message, required, tag = 2)]
    pub config: DynamicValue,
}

#[derive(Message)]
pub struct ConfigureRequest {
    #[prost(message, required, tag = 2)]
    pub config: DynamicValue,
}

/// The answer to a validation, and to `ConfigureProvider`.
#[derive(Message)]
pub struct Diagnostics {
    #[prost(message, repeated, tag = 1)]
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Message)]
pub struct UpgradeRequest {
    #[prost(string, tag = 1)]
    pub type_name: String,
    #[prost(int64, tag = 2)]
    pub version: i64,
    #[prost(message, required, tag = 3)]
    pub state: RawState,
}

#[derive(Message)]
pub struct ReadRequest {
    #[prost(string, tag = 1)]
    pub type_name: String,
    #[prost(message, required, tag = 2)]
    pub state: DynamicValue,
}

#[derive(Message)]
pub struct MoveRequest {
    #[prost(string, tag = 2)]
    pub source_type_name: String,
    #[prost(message, required, tag = 4)]
    pub source_state: RawState,
    #[prost(string, tag = 5)]
    pub type_name: String,
}

/// The answer to an upgrade, a move and both reads.
#[derive(Message)]
pub struct StateResponse {
    #[prost(message, optional, tag = 1)]
    pub state: Option<DynamicValue>,
    #[prost(message, repeated, tag = 2)]
    pub diagnostics: Vec<Diagnostic>,
}

/// To plan a change, and to apply it.
#[derive(Message)]
pub struct ChangeRequest {
    #[prost(string, tag = 1)]
    pub type_name: String,
    #[prost(message, required, tag = 2)]
    pub prior: DynamicValue,
    #[prost(message, required, tag = 3)]
    pub wanted: DynamicValue,
}

#[derive(Message)]
pub struct PlanResponse {
    #[prost(message, optional, tag = 1)]
    pub planned: Option<DynamicValue>,
    #[prost(message, repeated, tag = 4)]
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Message)]
pub struct ApplyResponse {
    #[prost(message, optional, tag = 1)]
    pub state: Option<DynamicValue>,
    #[prost(message, repeated, tag = 3)]
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Message)]
pub struct ImportRequest {
    #[prost(string, tag = 1)]
    pub type_name: String,
    #[prost(string, tag = 2)]
    pub id: String,
}

#[derive(Message)]
pub struct ImportResponse {
    #[prost(message, optional, tag = 1)]
    pub imported: Option<Imported>,
    #[prost(message, repeated, tag = 2)]
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Message)]
pub struct Imported {
    #[prost(string, tag = 1)]
    pub type_name: String,
    #[prost(message, required, tag = 2)]
    pub state: DynamicValue,
}
