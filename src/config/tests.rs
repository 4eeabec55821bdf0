use std::{fs, time::Duration};

use secrecy::ExposeSecret;

use super::*;

const SECRET: (&str, &str) = (source::WEBHOOK_SECRET, "hook-secret");

fn load(text: &str, variables: &[(&str, &str)]) -> Result<Settings, Error> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("runbell.toml");
    fs::write(&path, text).unwrap();
    Settings::load(Some(&path), &variables.iter().copied().collect())
}

fn secrets(settings: &Settings) -> Vec<&str> {
    settings
        .tfe
        .webhook_secrets
        .iter()
        .map(|it| it.expose_secret())
        .collect()
}

#[test]
fn three_variables_are_enough() {
    let variables = [
        SECRET,
        ("TFE_TOKEN", "t\n"),
        ("TFE_ADDRESS", "http://127.0.0.1:9/api/v2/"),
    ];
    let settings = Settings::load(None, &variables.into_iter().collect()).unwrap();
    assert_eq!(secrets(&settings), ["hook-secret"]);
    assert_eq!(settings.tfe.address.as_str(), "http://127.0.0.1:9/");
    assert_eq!(settings.tfe.token.unwrap().secret.expose_secret(), "t");
    assert_eq!(
        settings.rules.intervals.stuck_after,
        Duration::from_hours(1)
    );
}

#[test]
fn early_checks_are_turned_off_in_any_case_and_warned_of_when_they_outdo_a_poller() {
    let with = |value| load(&format!("reconcile.notice_within = {value}"), &[SECRET]);
    assert_eq!(with("'OFF'").unwrap().rules.intervals.notice_within, None);
    for value in ["0", "false", "'never'"] {
        let error = with(value).err().unwrap().to_string();
        assert!(error.ends_with(r#"or "off""#), "{error}");
    }
    let is_warned_of = |value| {
        let warnings = with(value).unwrap().warnings();
        warnings
            .iter()
            .any(|it| it.key == "reconcile.notice_within")
    };
    assert!(is_warned_of("'11s'") && !is_warned_of("'12s'"));
}

#[test]
fn variables_override_the_file_and_keep_their_text() {
    let settings = load(
        "[tfe]\nwebhook_secrets = ['a']\nrate_share = 1\n[reconcile]\nstale_after = '1m'",
        &[
            (
                "RUNBELL_TFE__WEBHOOK_SECRETS",
                r#"["007", { env = "OLD" }]"#,
            ),
            ("OLD", "true"),
            ("RUNBELL_TFE__TOKEN", "1e3"),
            ("RUNBELL_TFE__RATE_SHARE", "0.25"),
            ("RUNBELL_TFE__ORGANIZATION_TOKENS__ACME", "x"),
            ("RUNBELL_RECONCILE__STALE_AFTER", "250ms"),
            (
                "RUNBELL_TOKENS",
                r#"[{ name = "ci", token = "c", scopes = ["read"] }]"#,
            ),
            ("RUNBELL_URL", "the client's"),
            ("RUNBELL_TOKEN", "the client's"),
            ("RUNBELL_SERVICE_HOST", "from Kubernetes"),
            ("RUNBELL_PORT_8640_TCP", "from Kubernetes"),
        ],
    )
    .unwrap();
    assert_eq!(secrets(&settings), ["007", "true"]);
    assert_eq!(settings.tfe.token.unwrap().secret.expose_secret(), "1e3");
    assert_eq!(settings.tfe.calls_per_second, 7);
    assert!(
        settings
            .tfe
            .organization_tokens
            .contains_key(&"acme".parse().unwrap())
    );
    assert_eq!(
        settings.rules.intervals.stale_after,
        Duration::from_millis(250)
    );
    assert_eq!(settings.tokens[0].principal.name, "ci");
}

#[test]
fn a_secret_file_loses_its_byte_order_mark_and_line_end() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "\u{feff}s 1\r\n").unwrap();
    let text = format!("tfe.webhook_secrets = {{ file = {:?} }}", file.path());
    assert_eq!(secrets(&load(&text, &[]).unwrap()), ["s 1"]);
}

#[test]
fn a_bad_setting_is_refused_with_its_key_and_the_fix() {
    let token = |rest: &str| format!("[[tokens]]\nname = 'ci'\ntoken = 'hunter2'\n{rest}\n");
    let sink = |kind, rest: &str| {
        format!("[[sinks]]\nname = 'a'\nkind = '{kind}'\nurl = 'https://x/hunter2'\n{rest}\n")
    };
    let slack = |rest| format!("[slack]\nbot_token = 'hunter2'\napp_token = 'hunter2'\n{rest}");
    let oidc = |rest: &str| {
        format!(
            "public_url = 'https://r'\n[auth.oidc]\nissuer = 'https://i'\nclient_id = 7\nclient_secret = 'hunter2'\n{rest}\n"
        )
    };
    let vcs =
        |kind, rest: &str| format!("[[vcs]]\nkind = '{kind}'\nrepositories = 'acme/*'\n{rest}\n");
    let policy = |rest: &str| format!("[[policies]]\nname = 'p'\n{rest}\n");
    let key = "secret = 'whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8='\n";
    let errors = [
        "listen = '8640'",
        "databse = 'x'",
        "colour = 'red'",
        "database = 'mysql://me:hunter2@db/x'",
        "database = 'sqlite::memory:'",
        "retention = 90",
        "tfe = 'hunter2'",
        "tfe.address = 'tfe.example.com'",
        "tfe.token = { env = 'UNSET' }",
        "tfe.token = { vault = 'hunter2' }",
"[[vcs]]\nkind = 'github'\ntoken = 'hunter2'",
        "[[vcs]]\nkind = 'github'\ntoken = 'hunter2'\nrepositories = 'https://github.com/acme/infra'",
        &vcs("bitbucket", ""),
        &vcs("github", ""),
        &vcs("github", "token = 'hunter2'\napi_url = 'https://github.com'"),
        &vcs("github", "token = 'hunter2'\nurl = 'https://git.example.com'"),
        &vcs("github", "app_id = 7\nprivate_key = 'hunter2'"),
        &vcs("github", "token = 'hunter2'\ncontext = 'a-->b'"),
        &vcs("gitlab", "app_id = 7\nprivate_key = 'hunter2'"),
        &vcs("gitea", "token = 'hunter2'"),
        &vcs("gitlab", "token = 'hunter2'").repeat(2),
                "tfe.token = ''",
        "tfe.token = 'hunter2 x'",
        "tfe.rate_share = 50",
        "tfe.requests_per_second = -1",
        "tfe.ca_file = 'Cargo.toml'",
        "tfe.proxy = 'me:hunter2@proxy'",
        "reconcile.stale_afer = '1m'",
        "reconcile.stale_after = '0s'",
        "reconcile.stale_after = '5M'",
        "reconcile.max_interval = '1s'",
        "statuses.pondering = 'cheking'",
        "statuses.errored = 'applied'",
        "[tokens]\nname = 'ci'",
        &token(""),
        &token("scopes = ['raed']"),
        &token("scopes = ['read']\nworkspaces = ['acme']"),
        &token("scopes = ['read']\nworkspaces = []"),
        &token("scopes = ['read']").repeat(2),
        &sink("kafka", ""),
        &sink("webhook", ""),
        &sink("webhook", "secret = 'hunter2'"),
        &sink("webhook", &format!("{key}headers.Webhook-Id = 'hunter2'")),
        &sink("webhook", &format!("{key}headers.X-Key = \"hunter2\\n\"")),
        &sink("teams", key),
        &sink("teams", "types = ['runbell.run.aplied']"),
        &sink("teams", "projects = []"),
        &sink("teams", "retry = [5]"),
        &sink("teams", "").repeat(2),
        "slack.bot_token = 'hunter2'",
        "slack = { bot_token = 'xapp-hunter2', signing_secret = 'hunter2' }",
        &slack("routes = [{ channel = '#deploys' }]"),
        &slack("approvers = [{ users = ['@dev-1'], scopes = 'approve' }]"),
        &slack("approvers = [{ scopes = 'approve' }]"),
        &sink("nats", ""),
        &sink("nats", "subject_prefix = 'a.*'").replace("https", "nats"),
        &oidc("").replace("https://i", "http://i"),
        &oidc("").replace("https://r", "http://r"),
        &format!("hooks_listen = '0.0.0.0:1'\n{}", oidc("")),
        &oidc("session_lifetime = '30d'"),
        &oidc("[[grants]]\ngroups = []\nscopes = 'read'"),
        &oidc("[[grants]]\ngroups = '*'\nscopes = 'read'"),
        &oidc("[[grants]]\ngroups = 'sre'\nissuer = 'github'\nscopes = 'read'"),
        "grants = [{ groups = 'sre', scopes = 'read' }]",
        "people = [{ name = 'a', tfe = 'x' }, { name = 'b', tfe = '@X' }]",
        "people = [{ name = 'a', sso = 'b' }, { name = 'B' }]",
        "people = [{ name = 'a', slack = 'C0123' }]",
        "audit.retention = '18m'",
        &policy("").repeat(2),
        &policy("approvals = -1"),
        &policy("approvers = 2"),
        &policy("if = 'event.type == \"x\"'"),
        &policy("freezes = [{ from = 2026-12-20T00:00:00 }]"),
        &policy("freezes = [{ from = 2026-12-20, until = 2027-01-04, zone = 'UTC' }]"),
    ]
    .map(|text| load(text, &[SECRET]).unwrap_err().to_string())
    .join("\n");
    assert!(!errors.contains("hunter2"), "{errors}");
    insta::assert_snapshot!(errors);
}

#[test]
fn no_secret_no_start() {
    let error = load("", &[(source::WEBHOOK_SECRET, "")])
        .unwrap_err()
        .to_string();
    assert!(
        error.starts_with("tfe.webhook_secrets: no webhook secret"),
        "{error}"
    );
}

#[test]
fn a_syntax_error_gives_the_line_but_not_its_text() {
    let error = load("[tfe]\ntoken = hunter2", &[SECRET])
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("runbell.toml, line 2") && !error.contains("hunter2"),
        "{error}"
    );
}

#[test]
fn a_no_break_space_is_named() {
    for line in ["token =\u{a0}'a'", "token\u{a0}= 'a'", "\u{a0}token = 'a'"] {
        let error = load(&format!("[tfe]\n{line}"), &[SECRET]).unwrap_err();
        assert!(error.to_string().contains("no-break space"), "{error}");
    }
}

#[test]
fn a_duplicate_key_is_named() {
    let error = load("[tfe]\ntoken = 'a'\ntoken = 'b'", &[SECRET])
        .unwrap_err()
        .to_string();
    assert!(error.ends_with("line 3: duplicate key `token`"), "{error}");
}

#[test]
fn a_misspelt_variable_is_named() {
    let error = load("", &[SECRET, ("RUNBELL_TFE__ADRESS", "x")])
        .unwrap_err()
        .to_string();
    let expected = "tfe.adress (from RUNBELL_TFE__ADRESS): there is no such setting; \
                    did you mean `address`?";
    assert_eq!(error, expected);
}

#[test]
fn terraforms_own_token_is_found_in_terraforms_order() {
    let home = tempfile::tempdir().unwrap();
    let token = |text: &str, extra: &[(&str, &str)]| {
        let base = [
            SECRET,
            ("HOME", home.path().to_str().unwrap()),
            ("TFE_HOSTNAME", "my-tfe.test"),
        ];
        let token = load(text, &[&base, extra].concat()).unwrap().tfe.token;
        token.map(|token| token.secret.expose_secret().to_owned())
    };
    assert_eq!(token("", &[]), None);

    fs::create_dir(home.path().join(".terraform.d")).unwrap();
    let saved = r#"{"credentials":{"other.test":{"token":"no"},"my-tfe.test":{"token":"login"}}}"#;
    fs::write(
        home.path().join(".terraform.d/credentials.tfrc.json"),
        saved,
    )
    .unwrap();
    assert_eq!(token("", &[]).unwrap(), "login");
    assert_eq!(token("tfe.terraform_credentials = false", &[]), None);

    let rc = "credentials \"my-tfe.test\" {\n  token = \"rc\"\n}\n";
    fs::write(home.path().join(".terraformrc"), rc).unwrap();
    assert_eq!(token("", &[]).unwrap(), "rc");

    let named = home.path().join("named");
    fs::write(
        &named,
        rc.replace("\"rc\"", "\"named\"")
            .replace("my-tfe", "My-TFE"),
    )
    .unwrap();
    for variable in ["TF_CLI_CONFIG_FILE", "TERRAFORM_CONFIG"] {
        assert_eq!(
            token("", &[(variable, named.to_str().unwrap())]).unwrap(),
            "named"
        );
    }

    let variable = ("TF_TOKEN_my__tfe_test", "variable");
    assert_eq!(token("", &[variable]).unwrap(), "variable");
    assert_eq!(
        token("", &[variable, ("TFE_TOKEN", "explicit")]).unwrap(),
        "explicit"
    );
}

#[test]
fn settings_that_would_let_strangers_in_do_not_load() {
    let own = "http://127.0.0.1:9";
    for (issuer, grant, words) in [
        (
            "http://ci.invalid",
            "claims.sub = 'a'",
            "auth.issuers[0].issuer: use https",
        ),
        (
            "https://token.actions.githubusercontent.com/",
            "claims.ref = 'refs/heads/main'",
            "grants[0].claims: anybody can get such a token",
        ),
        (
            own,
            "claims.sub = '*'",
            "grants[0].claims: this would be for every token",
        ),
        (
            own,
            "claims.sub = ['a', 'b']",
            "grants[0].claims.sub: write one value",
        ),
        (
            own,
            "claims.sub = 'a'\nif = 'true'",
            "grants[0].if: a grant takes no `if`",
        ),
        (
            own,
            "claims.sub = 'a'\ntags = []",
            "grants[0].tags: an empty list",
        ),
    ] {
        let text = format!(
            "tfe.webhook_secrets = 's'\n[[auth.issuers]]\nname = 'ci'\nissuer = '{issuer}'\naudience = 'runbell'\n\
             [[grants]]\nissuer = 'ci'\nscopes = 'read'\n{grant}"
        );
        let error = load(&text, &[]).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_forges_pages_are_found_from_its_api() {
    for (kind, written, api, pages) in [
        (
            "github",
            "",
            "https://api.github.com/",
            "https://github.com/",
        ),
        (
            "github",
            "https://api.acme.ghe.com/",
            "https://api.acme.ghe.com/",
            "https://acme.ghe.com/",
        ),
        (
            "github",
            "https://api.git.test/api/v3/",
            "https://api.git.test/api/v3",
            "https://api.git.test/",
        ),
        (
            "gitlab",
            "",
            "https://gitlab.com/api/v4",
            "https://gitlab.com/",
        ),
        (
            "gitlab",
            "https://git.test/lab/",
            "https://git.test/lab/api/v4",
            "https://git.test/lab",
        ),
        (
            "gitea",
            "http://git.test:3000/api/v1",
            "http://git.test:3000/api/v1",
            "http://git.test:3000/",
        ),
    ] {
        let line = if written.is_empty() {
            String::new()
        } else {
            format!("api_url = '{written}'")
        };
        let text = format!("[[vcs]]\nkind = '{kind}'\ntoken = 't'\nrepositories = '*'\n{line}");
        let forge = load(&text, &[SECRET]).unwrap().forges.remove(0);
        assert_eq!(
            (forge.api_url.as_str(), forge.site.root.as_str()),
            (api, pages)
        );
    }
}
