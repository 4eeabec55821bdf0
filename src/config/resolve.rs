//! Turns the settings as written into ones that are known to work.

use std::{
    collections::BTreeMap,
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    sync::Arc,
    time::Duration,
};

use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::{
    ApiToken, DEFAULT_PORT, Database, Environment, Error, Proxy, Settings, Sweep, Tfe, Token, auth,
    credentials,
    file::{self, File},
    people, policies, reports, rules,
    selector::written,
    sinks::{self, Entry},
    slack,
    source::WEBHOOK_SECRET,
    values::{Interval, Secret},
    vcs,
};
use crate::domain::{
    access::{Directory, Principal, Via},
    names::is_word,
    run::{PollIntervals, Rules},
    status::{Phase, Status, Statuses},
    time::parse_duration,
};

const DEFAULT_ADDRESS: &str = "https://app.terraform.io";
const DEFAULT_RETENTION: Duration = Duration::from_hours(90 * 24);
const DEFAULT_AUDIT_RETENTION: Duration = Duration::from_hours(400 * 24);
const DEFAULT_NOTICE_WITHIN: Duration = Duration::from_mins(1);
const DEFAULT_STALE_AFTER: Duration = Duration::from_mins(2);
const DEFAULT_WAITING_STALE_AFTER: Duration = Duration::from_mins(5);
const DEFAULT_MAX_INTERVAL: Duration = Duration::from_mins(5);

pub fn settings(file: File, environment: &Environment) -> Result<Settings, Error> {
    let default_listen = SocketAddr::from((Ipv4Addr::LOCALHOST, DEFAULT_PORT));
    let has_tilde = file
        .admin_token_file
        .as_ref()
        .is_some_and(|path| path.starts_with("~"));
    require(
        !has_tilde,
        "admin_token_file",
        "`~` is not expanded here; write the whole path",
    )?;
    require(
        file.http.queue_size.0 > 0,
        "http.queue_size",
        "make it at least 1",
    )?;
    require(
        (16..=1_000_000).contains(&file.http.max_connections.0),
        "http.max_connections",
        "write a number from 16 to 1000000",
    )?;
    let listen = file.listen.map_or(default_listen, |listen| listen.0);
    let hooks_listen = file.hooks_listen.map(|listen| listen.0);
    require(
        hooks_listen != Some(listen) || listen.port() == 0,
        "hooks_listen",
        "give it another port than `listen`, or remove it",
    )?;
    let public_url = file.public_url.map(|url| {
        web_address(
            "public_url",
            url.trim_end_matches('/')
                .trim_end_matches("/hooks/tfe-task")
                .trim_end_matches("/hooks/tfe"),
        )
    });
    let public_url = public_url.transpose()?;
    // With `hooks_listen`, the public address may serve nothing else.
    let dashboard_url = public_url.clone().filter(|_| hooks_listen.is_none());
    let people = Arc::new(people::directory(file.people, environment)?);
    let tokens = tokens(file.tokens, &people, environment)?;
    Ok(Settings {
        listen,
        hooks_listen,
        automation: rules::resolve(file.rules, environment)?,
        is_demo: false,
        public_url,
        database: database(file.database, environment)?,
        log_format: file.log.format,
        log_level: file.log.level,
        read_timeout: file.http.read_timeout.0,
        idle_timeout: file.http.idle_timeout.0.max(file.http.read_timeout.0),
        write_timeout: file.http.write_timeout.0,
        max_connections: file.http.max_connections.0 as usize,
        queue_size: file.http.queue_size.0.into(),
        tfe: tfe(file.tfe, environment)?,
        read_only: file.read_only.is_some_and(|it| it.0),
        settle_time: file.operations.settle_time.0,
        allow_uploads_to_vcs: file.operations.allow_uploads_to_vcs.0,
        rules: Rules {
            statuses: statuses(file.statuses)?,
            intervals: intervals(&file.reconcile)?,
            retention: or(file.retention, DEFAULT_RETENTION),
        },
        names_interval: file.reconcile.names_interval.0,
        sweep: Sweep {
            interval: file.reconcile.sweep_interval.0,
            organizations: file.reconcile.organizations.0,
        },
        auth: auth::resolve(file.auth, file.grants, dashboard_url.as_ref(), environment)?,
        policies: policies::resolve(file.policies, environment)?,
        audit_retention: audit_retention(file.audit)?,
        reports: reports::resolve(file.reports, environment)?,
        sinks: sinks::resolve(file.sinks, environment)?,
        forges: vcs::resolve(file.vcs, environment)?,
        slack: file
            .slack
            .map(|it| slack::resolve(it, &people, &tokens, environment))
            .transpose()?,
        tokens,
        people,
        dashboard_url,
        admin_token_file: file
            .admin_token_file
            .unwrap_or_else(|| environment.admin_token_file()),
    })
}

pub(super) fn require(holds: bool, key: &str, fix: &str) -> Result<(), Error> {
    if holds {
        Ok(())
    } else {
        Err(Error::new(key, fix))
    }
}

fn or(interval: Option<Interval>, default: Duration) -> Duration {
    interval.map_or(default, |interval| interval.0)
}

pub(super) fn web_address(key: &str, text: &str) -> Result<Url, Error> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "https" | "http")
            && (url.username(), url.password()) == ("", None)
            && (url.query(), url.fragment()) == (None, None)
    };
    let fix = "write a URL with no credentials or query, such as \"https://host.example.com\"";
    text.parse()
        .ok()
        .filter(is_plain)
        .ok_or_else(|| Error::new(key, fix))
}

fn audit_retention(written: file::Audit) -> Result<Duration, Error> {
    let Some(text) = written.retention.map(|it| it.0) else {
        return Ok(DEFAULT_AUDIT_RETENTION);
    };
    // Taking "18m" for minutes would erase the log for good.
    let duration = parse_duration(&text).filter(|it| !it.is_zero() && !text.trim().ends_with('m'));
    duration.ok_or_else(|| {
        Error::new(
            "audit.retention",
            "write it in days, such as \"400d\"; `m` would be minutes, not months",
        )
    })
}

fn database(written: Option<Secret>, environment: &Environment) -> Result<Database, Error> {
    let Some(written) = written else {
        return Ok(Database::Sqlite("runbell.db".into()));
    };
    let url = written.resolve("database", environment)?;
    match url.expose_secret().split_once(':') {
        Some(("postgres" | "postgresql", _)) => Ok(Database::Postgres(url)),
        Some(("sqlite", path)) => {
            let path = path.strip_prefix("//").unwrap_or(path);
            // `mode=rwc`, which other programs need, is what we do anyway.
            let path = path.strip_suffix("?mode=rwc").unwrap_or(path);
            let is_file = !path.is_empty() && !path.contains('?') && !path.contains(":memory:");
            require(
                is_file,
                "database",
                "name a file, with no options: \"sqlite://runbell.db\"",
            )?;
            Ok(Database::Sqlite(path.into()))
        }
        _ => Err(Error::new(
            "database",
            "write \"sqlite://runbell.db\" or \"postgres://user:password@host/name\"",
        )),
    }
}

fn tfe(written: file::Tfe, environment: &Environment) -> Result<Tfe, Error> {
    let address = tfe_address(written.address, environment)?;
    let token = match (written.token, environment.get("TFE_TOKEN")) {
        (Some(token), _) => Some(api_token(token, "tfe.token", environment)?),
        (None, Some(token)) => Some(api_token(
            Secret::Literal(token.into()),
            "TFE_TOKEN",
            environment,
        )?),
        (None, None) if written.terraform_credentials.0 => credentials::find(&address, environment),
        (None, None) => None,
    };
    let organization_tokens = written
        .organization_tokens
        .into_iter()
        .map(|(name, token)| {
            let token =
                token.resolve_token(&format!("tfe.organization_tokens.{name}"), environment)?;
            Ok((name, token))
        });

    let share = written.rate_share.0;
    require(
        (0.1..=1.0).contains(&share),
        "tfe.rate_share",
        "write a number from 0.1 to 1",
    )?;
    let share_of = |limit: u32, key| {
        let calls = (f64::from(limit) * share) as usize;
        let fix = "raise it or tfe.rate_share: together they must allow one call";
        require(calls > 0, key, fix).map(|()| calls)
    };

    Ok(Tfe {
        address,
        webhook_secrets: webhook_secrets(written.webhook_secrets.0, environment)?,
        token,
        organization_tokens: organization_tokens.collect::<Result<_, Error>>()?,
        ca_certificates: written
            .ca_file
            .as_deref()
            .map(|path| certificates("tfe.ca_file", path))
            .transpose()?,
        proxy: proxy(written.proxy, environment)?,
        timeout: written.timeout.0,
        calls_per_second: share_of(written.requests_per_second.0, "tfe.requests_per_second")?,
        run_lists_per_minute: share_of(written.run_lists_per_minute.0, "tfe.run_lists_per_minute")?,
    })
}

fn tfe_address(written: Option<String>, environment: &Environment) -> Result<Url, Error> {
    let (key, text) = match (
        written,
        environment.get("TFE_ADDRESS"),
        environment.get("TFE_HOSTNAME"),
    ) {
        (Some(address), ..) => ("tfe.address", address),
        (None, Some(address), _) => ("TFE_ADDRESS", address.to_owned()),
        (None, None, Some(host)) => ("TFE_HOSTNAME", format!("https://{host}")),
        (None, None, None) => ("tfe.address", DEFAULT_ADDRESS.to_owned()),
    };
    let url = web_address(key, text.trim_end_matches('/').trim_end_matches("/api/v2"))?;
    let is_a_page = url.path() == "/app" || url.path().starts_with("/app/");
    require(
        !is_a_page,
        key,
        "that is a page of TFE; keep only the scheme and the host",
    )?;
    Ok(url)
}

fn api_token(token: Secret, key: &str, environment: &Environment) -> Result<ApiToken, Error> {
    Ok(ApiToken {
        secret: token.resolve_token(key, environment)?,
        origin: key.to_owned(),
    })
}

fn webhook_secrets(
    written: Vec<Secret>,
    environment: &Environment,
) -> Result<Vec<SecretString>, Error> {
    const KEY: &str = "tfe.webhook_secrets";
    let written = match environment.get(WEBHOOK_SECRET) {
        Some(secret) => vec![Secret::Literal(secret.to_owned())],
        None => written,
    };
    let fix = "no webhook secret is set; set this or RUNBELL_WEBHOOK_SECRET to a long random \
                text (`openssl rand -hex 32`), and give TFE the same as the notification's token; \
                a settings file is read only with --config or RUNBELL_CONFIG";
    require(!written.is_empty(), KEY, fix)?;
    let resolve =
        |(index, secret): (_, Secret)| secret.resolve(&format!("{KEY}[{index}]"), environment);
    written.into_iter().enumerate().map(resolve).collect()
}

pub(super) fn certificates(key: &str, path: &Path) -> Result<Vec<u8>, Error> {
    let pem = fs::read(path)
        .map_err(|cause| Error::new(key, format!("cannot read {}: {cause}", path.display())))?;
    let has_one = String::from_utf8_lossy(&pem).contains("-----BEGIN CERTIFICATE-----");
    require(
        has_one,
        key,
        "the file holds no certificate; give one in PEM format",
    )?;
    Ok(pem)
}

fn proxy(written: Option<Secret>, environment: &Environment) -> Result<Proxy, Error> {
    const KEY: &str = "tfe.proxy";
    let Some(written) = written else {
        return Ok(Proxy::FromEnvironment);
    };
    let text = written.resolve(KEY, environment)?;
    match text.expose_secret().parse::<Url>() {
        Ok(url) if matches!(url.scheme(), "https" | "http") => Ok(Proxy::Url(url)),
        _ if text.expose_secret() == "none" => Ok(Proxy::None),
        _ => Err(Error::new(
            KEY,
            "write \"none\" or a URL such as \"http://proxy.example.com:3128\"",
        )),
    }
}

fn intervals(written: &file::Reconcile) -> Result<PollIntervals, Error> {
    // Whoever has said when a run is first read gets no earlier reads unasked.
    let is_unset = written.stale_after.is_none() && written.waiting_stale_after.is_none();
    let notice_within = (written.notice_within.as_ref())
        .map_or(is_unset.then_some(DEFAULT_NOTICE_WITHIN), |it| it.0);
    let stale_after = or(written.stale_after, DEFAULT_STALE_AFTER);
    let max_interval = or(written.max_interval, DEFAULT_MAX_INTERVAL.max(stale_after));
    let fix = "make it at least as long as reconcile.stale_after";
    require(max_interval >= stale_after, "reconcile.max_interval", fix)?;
    Ok(PollIntervals {
        stale_after,
        max_interval,
        waiting_stale_after: or(written.waiting_stale_after, DEFAULT_WAITING_STALE_AFTER),
        watch_interval: written.watch_interval.0,
        stuck_after: or(written.stuck_after, max_interval * 12),
        notice_within,
    })
}

fn statuses(taught: BTreeMap<Status, Phase>) -> Result<Statuses, Error> {
    for (status, phase) in &taught {
        let key = format!("statuses.{status}");
        require(
            *phase != Phase::Unknown,
            &key,
            "that is the default; remove the line",
        )?;
        // A lesson that a later release has learnt too must not stop that release from starting.
        let built_in = Statuses::default().phase(status, false);
        let fix = format!("runbell knows this status as `{built_in}`; remove the line");
        require(!status.is_built_in() || built_in == *phase, &key, &fix)?;
    }
    Ok(Statuses::with_taught(taught))
}

fn tokens(
    written: Vec<file::Token>,
    people: &Directory,
    environment: &Environment,
) -> Result<Vec<Token>, Error> {
    let mut tokens: Vec<Token> = Vec::new();
    for (index, mut token) in written.into_iter().enumerate() {
        let key = |field| format!("tokens[{index}].{field}");
        let secret = token.token.resolve_token(&key("token"), environment)?;

        require(
            is_word(&token.name),
            &key("name"),
            "give it a name on one line",
        )?;
        let is_unique = tokens
            .iter()
            .all(|other| other.principal.name != token.name);
        require(
            is_unique,
            &key("name"),
            "another token has this name; choose a new one",
        )?;
        let is_unique = tokens
            .iter()
            .all(|it| it.secret.expose_secret() != secret.expose_secret());
        require(
            is_unique,
            &key("token"),
            "another token has this value; make a new one",
        )?;
        require(
            !token.scopes.0.is_empty(),
            &key("scopes"),
            "give it a scope, such as \"read\"",
        )?;
        let fix = "an empty list allows nothing; name a workspace, or remove it to allow all";
        require(
            token.workspaces.as_ref().is_none_or(|it| !it.0.is_empty()),
            &key("workspaces"),
            fix,
        )?;

        let fix = "a token takes no `if`; limit it by `workspaces`, `projects` or `tags`";
        require(token.condition.is_none(), &key("if"), fix)?;

        let place = format!("tokens[{index}]");
        let entry = Entry { place, environment };
        let limit = entry.selector(written!(token))?;
        let mut principal = Principal::limited(token.name, Via::Api, token.scopes.0, limit);
        if let Some(name) = token.person {
            principal.person = Some(Arc::new(people.named(&entry.name("person", &name)?)));
        }
        tokens.push(Token { secret, principal });
    }
    Ok(tokens)
}
