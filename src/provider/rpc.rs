//! Terraform's calls. They translate; every rule is in `lifecycle` or in a resource's own file.

use std::future::ready;

use futures_util::FutureExt;
use hyper::{Request, Response, body::Incoming};
use tokio_util::sync::CancellationToken;
use tonic::{Status, body::Body, server::Grpc};
use tonic_prost::ProstCodec;

use super::{
    diagnostic::{Diagnostic, Diagnostics, Result},
    lifecycle::Resource,
    object::Object,
    schema::{self, Schema},
    session::Provider,
    wire, workspace,
};

const MAX_MESSAGE_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Server {
    pub provider: Provider,
    pub exiting: CancellationToken,
}

impl Server {
    pub async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        let path = request.uri().path().to_owned();
        macro_rules! call {
            ($handler:expr) => {
                unary(request, $handler).boxed()
            };
        }
        let answer = match path.trim_start_matches("/tfplugin6.Provider/") {
            "GetProviderSchema" => call!(|()| ready(schemas())),
            // Its one argument is checked when it is used.
            "ValidateProviderConfig" => call!(ready::<()>),
            "ConfigureProvider" => call!(|it| ready(self.configure(&it))),
            "ValidateResourceConfig" => call!(|it| ready(validate(&it))),
            "ValidateDataResourceConfig" => call!(|it| ready(validate_data_source(&it))),
            "UpgradeResourceState" => call!(|it| ready(upgrade(&it))),
            "MoveResourceState" => call!(|it| ready(move_state(&it))),
            "ImportResourceState" => call!(|it| ready(import(it))),
            "ReadResource" => call!(|it| self.read(it)),
            "PlanResourceChange" => call!(|it| ready(plan(&it))),
            "ApplyResourceChange" => call!(|it| self.apply(it)),
            "ReadDataSource" => call!(|it| self.read_data_source(it)),
            "StopProvider" => call!(|()| async { self.provider.stopping.cancel() }),
            "/plugin.GRPCController/Shutdown" => call!(|()| async { self.exiting.cancel() }),
            _ => return Status::unimplemented(path).into_http(),
        };
        answer.await
    }

    fn configure(&self, request: &wire::ConfigureRequest) -> wire::Diagnostics {
        let config = schema::provider().decode_some(&request.config);
        diagnose(|_| self.provider.configure(&config?))
    }

    async fn read(&self, request: wire::ReadRequest) -> wire::StateResponse {
        let mut notes = Diagnostics::default();
        let state = async {
            let resource = Resource::named(&request.type_name)?;
            let state = resource.schema().decode_some(&request.state)?;
            resource.refresh(&self.provider, state, &mut notes).await
        };
        state_response(state.await, notes)
    }

    async fn apply(&self, request: wire::ChangeRequest) -> wire::ApplyResponse {
        let mut notes = Diagnostics::default();
        let state = match change(&request) {
            Ok((resource, prior, planned)) => {
                let state = resource.apply(&self.provider, prior, planned, &mut notes);
                schema::encode(state.await)
            }
            Err(error) => {
                notes.push(error);
                request.prior
            }
        };
        wire::ApplyResponse {
            state: Some(state),
            diagnostics: notes.into(),
        }
    }

    async fn read_data_source(&self, request: wire::ConfigRequest) -> wire::StateResponse {
        let mut notes = Diagnostics::default();
        let state = async {
            let config = workspace::schema().decode_some(&request.config)?;
            workspace::read(&self.provider, config, &mut notes).await
        };
        state_response(state.await, notes)
    }
}

async fn unary<Q, A, F>(
    request: Request<Incoming>,
    mut handler: impl FnMut(Q) -> F + Send,
) -> Response<Body>
where
    Q: prost::Message + Default + 'static,
    A: prost::Message + 'static,
    F: Future<Output = A> + Send,
{
    let service = tower::service_fn(|request: tonic::Request<Q>| {
        handler(request.into_inner()).map(|answer| Ok(tonic::Response::new(answer)))
    });
    let mut grpc = Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    grpc.unary(service, request).await
}

fn schemas() -> wire::SchemaResponse {
    let entry = |name: &str, schema: Schema| (name.to_owned(), schema.into());
    wire::SchemaResponse {
        provider: schema::provider().into(),
        resources: Resource::ALL.map(|it| entry(it.name(), it.schema())).into(),
        data_sources: [entry(workspace::NAME, workspace::schema())].into(),
        capabilities: wire::Capabilities {
            plan_destroy: true,
            move_resource_state: true,
        },
    }
}

fn validate(request: &wire::ConfigRequest) -> wire::Diagnostics {
    diagnose(|notes| {
        let resource = Resource::named(&request.type_name)?;
        resource.validate(&resource.schema().decode_some(&request.config)?, notes)
    })
}

fn validate_data_source(request: &wire::ConfigRequest) -> wire::Diagnostics {
    let config = workspace::schema().decode_some(&request.config);
    diagnose(|_| config?.read::<workspace::Choice>().map(drop))
}

fn upgrade(request: &wire::UpgradeRequest) -> wire::StateResponse {
    let state = match request.version {
        schema::VERSION => Resource::named(&request.type_name)
            .and_then(|it| it.schema().read_state(&request.state.json)),
        _ => Err(Diagnostic::error(
            "The state is from a newer provider",
            "Install the runbell that wrote it, with `runbell provider install`.",
        )),
    };
    state_response(state, Diagnostics::default())
}

fn move_state(request: &wire::MoveRequest) -> wire::StateResponse {
    let state = Resource::named(&request.type_name)
        .and_then(|it| it.take_over(&request.source_type_name, &request.source_state.json));
    state_response(state, Diagnostics::default())
}

fn import(request: wire::ImportRequest) -> wire::ImportResponse {
    let mut notes = Diagnostics::default();
    let state = Resource::named(&request.type_name).and_then(|it| it.import(&request.id));
    wire::ImportResponse {
        imported: notes.unless_failed(state).map(|state| wire::Imported {
            type_name: request.type_name,
            state: schema::encode(Some(state)),
        }),
        diagnostics: notes.into(),
    }
}

fn plan(request: &wire::ChangeRequest) -> wire::PlanResponse {
    let mut notes = Diagnostics::default();
    let planned = change(request)
        .and_then(|(resource, prior, proposed)| resource.plan(prior, proposed, &mut notes));
    wire::PlanResponse {
        planned: notes.unless_failed(planned).map(schema::encode),
        diagnostics: notes.into(),
    }
}

fn change(request: &wire::ChangeRequest) -> Result<(Resource, Option<Object>, Option<Object>)> {
    let resource = Resource::named(&request.type_name)?;
    let schema = resource.schema();
    let (prior, wanted) = (&request.prior, &request.wanted);
    Ok((resource, schema.decode(prior)?, schema.decode(wanted)?))
}

fn diagnose(check: impl FnOnce(&mut Diagnostics) -> Result<()>) -> wire::Diagnostics {
    let mut notes = Diagnostics::default();
    let checked = check(&mut notes);
    notes.unless_failed(checked);
    wire::Diagnostics {
        diagnostics: notes.into(),
    }
}

fn state_response(state: Result<Object>, mut notes: Diagnostics) -> wire::StateResponse {
    wire::StateResponse {
        state: notes
            .unless_failed(state)
            .map(|it| schema::encode(Some(it))),
        diagnostics: notes.into(),
    }
}
