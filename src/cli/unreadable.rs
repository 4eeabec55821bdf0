//! `unreadable`.

use super::{
    client::{Client, Options},
    output::{self, headline, progress, table, time},
};
use crate::api::UnreadableQuery;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let page = Client::new(&args.options)?
        .unreadable(&UnreadableQuery::default())
        .await?;
    if args.options.json {
        return Ok(output::json(&page)?);
    }
    if page.webhooks.is_empty() {
        progress("Every signed webhook could be read.");
        return Ok(());
    }
    let heading = ["RECEIVED", "REASON", "BODY"].map(str::to_owned);
    let rows = page
        .webhooks
        .into_iter()
        .map(|it| [time(it.received_at), it.reason, headline(&it.body)]);
    table([heading].into_iter().chain(rows))?;
    progress("These are the newest; --json shows their whole bodies.");
    Ok(())
}
