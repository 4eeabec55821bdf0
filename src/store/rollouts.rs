//! Rollouts, and the workspaces that each covers. Their steps and options have rows of their own.

use jiff::Timestamp;
use serde::Deserialize;

use super::{
    Reader, Result, Table, Tx,
    paging::{Conditions, MAX_ROWS_SCANNED},
    records::Record,
    sql::Sql,
};
use crate::domain::{
    names::RolloutId,
    page::{Page, PageStart},
    rollout::{Before, Head, Options, Rollout, Step},
    selector::WorkspaceFilter,
};

/// What format 1 kept in the same document as the head, which then has no counts. A replica of
/// that release can still store one during an upgrade. It is empty once the rollout has been split.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Unsplit {
    options: Vec<Options>,
    steps: Vec<Step>,
}

impl Record for Unsplit {
    const TABLE: Table = Table::Rollouts;
    const SELECT: &'static str = Head::SELECT;
}

impl Reader {
    pub async fn rollout_head(&mut self, id: &RolloutId) -> Result<Option<Head>> {
        self.record(id.as_str()).await
    }

    /// With its workspaces' names as they are now.
    pub async fn rollout(&mut self, id: &RolloutId) -> Result<Option<Rollout>> {
        match self.rollout_head(id).await? {
            Some(head) => self.with_steps(head).await,
            None => Ok(None),
        }
    }

    async fn with_steps(&mut self, head: Head) -> Result<Option<Rollout>> {
        let mut steps = Vec::new();
        if head.counts.is_empty() {
            let unsplit = self.record::<Unsplit>(head.id.as_str()).await?;
            steps = unsplit.unwrap_or_default().steps;
        }
        if steps.is_empty() {
            let rows = self.steps_since(&head.id, 0).await?;
            steps.extend(rows.unwrap_or_default().into_values());
        }
        self.follow_renames(steps.iter_mut().collect()).await?;
        Ok((!steps.is_empty()).then(|| Rollout::new(head, steps)))
    }

    /// Newest first. Only those whose every workspace passes `filter`, and of which one passes `wanted`.
    pub async fn list_rollouts(
        &mut self,
        filter: &WorkspaceFilter,
        wanted: &WorkspaceFilter,
        start: Option<&PageStart>,
        limit: usize,
    ) -> Result<Page<Head>> {
        const STEPS: &str = "SELECT 1 FROM rollout_workspaces WHERE rollout_id = rollouts.id";
        let mut indexed = Sql::default();
        if !filter.admits_all() {
            indexed = indexed
                .push("AND EXISTS (")
                .push(STEPS)
                .push(") AND NOT EXISTS (")
                .push(STEPS);
            indexed = indexed.and_within("NOT workspace_id", filter).push(")");
        }
        if !wanted.admits_all() {
            indexed = indexed.push("AND EXISTS (").push(STEPS);
            indexed = indexed.and_within("workspace_id", wanted).push(")");
        }
        let conditions = Conditions {
            indexed,
            scanned: Sql::default(),
            reach: MAX_ROWS_SCANNED,
        };
        let mut page: Page<Head> = self.newest_first(conditions, start, limit).await?;
        for head in page.items.iter_mut().filter(|it| it.counts.is_empty()) {
            if let Some(rollout) = self.with_steps(head.clone()).await? {
                *head = rollout.head;
            }
        }
        Ok(page)
    }

    pub(super) async fn unsplit_rollouts(&mut self) -> Result<Vec<String>> {
        let sql = "SELECT id FROM rollouts WHERE NOT EXISTS (SELECT 1 FROM rollout_steps WHERE rollout_id = rollouts.id)
                   ORDER BY created_at DESC";
        let rows = self.fetch(Sql::new(sql)).await?;
        rows.iter().map(|row| row.get("id")).collect()
    }

    /// The documents of its head, options and steps, one on each line.
    pub(super) async fn documents_of_rollout(&mut self, id: &str) -> Result<Vec<u8>> {
        let part = |select| {
            Sql::new(select)
                .push("WHERE rollout_id = ? ORDER BY number")
                .bind(id)
        };
        let mut rows = self
            .fetch(Table::Rollouts.only(Sql::new(Head::SELECT), id))
            .await?;
        rows.extend(self.fetch(part(Options::SELECT)).await?);
        rows.extend(self.fetch(part(Step::SELECT)).await?);
        let documents = rows.iter().map(|row| row.bytes("state"));
        Ok(documents.collect::<Result<Vec<_>>>()?.join(&b'\n'))
    }

    pub(super) async fn remove_rollout(&mut self, id: &str) -> Result<()> {
        for table in ["rollout_steps", "rollout_options", "rollout_workspaces"] {
            let sql = Sql::new("DELETE FROM").push(table);
            self.fetch(sql.push("WHERE rollout_id = ?").bind(id))
                .await?;
        }
        let sql = Sql::new("DELETE FROM rollouts WHERE id = ?");
        self.fetch(sql.bind(id)).await.map(drop)
    }
}

impl Tx {
    pub async fn add_rollout(&mut self, rollout: &Rollout, options: Vec<Options>) -> Result<()> {
        let id = &rollout.head.id;
        let rows =
            (rollout.steps.iter()).map(|step| [id.as_str().into(), step.place.id.as_str().into()]);
        self.execute_each(
            "INSERT INTO rollout_workspaces",
            rows.collect(),
            "ON CONFLICT DO NOTHING",
        )
        .await?;
        let mut options = Vec::from_iter(options.into_iter().enumerate());
        let used_up = rollout.used_up(0..options.len());
        for (_, unneeded) in options.iter_mut().filter(|it| used_up.contains(&it.0)) {
            unneeded.spec.variables.clear();
        }
        self.save_options(id, &options).await?;
        self.save_steps(
            &rollout.head,
            &Vec::from_iter(rollout.steps.iter().enumerate()),
        )
        .await?;
        self.save_head(&rollout.head).await
    }

    /// The rollout, to be changed. Given a `copy` that was once committed, this reads only the steps
    /// that have changed since, and their workspaces' names may be out of date.
    pub async fn edit_rollout(
        &mut self,
        id: &RolloutId,
        copy: Option<Rollout>,
    ) -> Result<Option<Rollout>> {
        let Some(head) = self.rollout_head(id).await? else {
            return Ok(None);
        };
        if head.counts.is_empty() {
            self.split_rollout(id.as_str()).await?;
            return self.rollout(id).await;
        }
        // A database that has been restored can be behind the copy.
        let Some(mut copy) = copy.filter(|it| it.head == head || it.head.version < head.version)
        else {
            return self.with_steps(head).await;
        };
        if copy.head.version < head.version {
            let Some(changed) = self.steps_since(id, copy.head.version).await? else {
                return Ok(None);
            };
            for (number, step) in changed {
                if let Some(old) = copy.steps.get_mut(number) {
                    *old = step;
                }
            }
        }
        Ok(Some(Rollout { head, ..copy }))
    }

    /// Writes only what differs from `before`.
    pub async fn save_rollout(&mut self, rollout: &Rollout, before: &Before) -> Result<()> {
        let changed = Vec::from_iter(rollout.steps_changed_since(before));
        self.save_steps(&rollout.head, &changed).await?;
        self.save_head(&rollout.head).await?;
        let used_up = rollout.used_up(changed.iter().map(|(_, step)| step.options));
        // Last, since options that cannot be read take the whole rollout with them.
        self.erase_variables(&rollout.head.id, used_up).await
    }

    async fn save_head(&mut self, head: &Head) -> Result<()> {
        let row = [
            head.id.as_str().into(),
            head.created_at.into(),
            head.finished_at.into(),
            serde_json::to_string(head)?.into(),
        ];
        let sql =
            Sql::new("INSERT INTO rollouts (id, created_at, finished_at, state)").values([row]);
        self.execute(sql.push("ON CONFLICT (id) DO UPDATE SET finished_at = excluded.finished_at, state = excluded.state"))
            .await
    }

    /// Gives the steps and options of a rollout of format 1 their own rows.
    pub(super) async fn split_rollout(&mut self, id: &str) -> Result<()> {
        if let Some(head) = self.record::<Head>(id).await?
            && let Some(Unsplit { options, steps }) = self.record(id).await?
            && !steps.is_empty()
        {
            let places = Vec::from_iter(steps.iter().map(|step| &step.place));
            self.add_missing_names(&places, head.created_at).await?;
            self.add_rollout(&Rollout::new(head, steps), options)
                .await?;
        }
        Ok(())
    }

    /// Removes one that ended before `before`, since each can have thousands of rows. False if there is none.
    pub async fn prune_rollout(&mut self, before: Timestamp) -> Result<bool> {
        // A replica of an older release removes only the head.
        let sql = Sql::new(
            "SELECT id FROM rollouts WHERE finished_at < ? UNION ALL
             SELECT rollout_id FROM rollout_options WHERE rollout_id NOT IN (SELECT id FROM rollouts) LIMIT 1",
);
        let Some(row) = self.fetch(sql.bind(before)).await?.pop() else {
            return Ok(false);
        };
        self.remove_rollout(row.get("id")?).await?;
        Ok(true)
    }
}
