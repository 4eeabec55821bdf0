//! `login` and `logout`.
//!
//! The terminal makes up a secret, and the browser is told its digest. The code that the browser shows
//! completes the credential. So it works over SSH, and neither the link nor the code is of use alone.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, bail};
use url::Url;

use super::{
    client::{self, Client, Options},
    exit::Usage,
    output::{self, line, progress, time},
};
use crate::{
    api::{LoggedOut, LoginCredential, Logout, Token, keeps_secrets, text::counted},
    app::SavedLogin,
};

const MAX_TRIES: usize = 3;

#[derive(clap::Args)]
pub struct LoginArgs {
    /// Only print the link
    #[arg(long)]
    no_browser: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct LogoutArgs {
    /// End every sign-in of this person, in browsers too; it takes the admin scope
    #[arg(long, value_name = "NAME")]
    person: Option<String>,
    #[command(flatten)]
    options: Options,
}

fn saved_login(url: &Url) -> Result<SavedLogin, Usage> {
    SavedLogin::of(url)
        .ok_or_else(|| Usage("set HOME or XDG_STATE_HOME, where a sign-in is kept".to_owned()))
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|it| !it.is_empty())
}

pub async fn login(
    LoginArgs {
        no_browser,
        options,
    }: LoginArgs,
) -> anyhow::Result<()> {
    let url = Some(options.url()?)
        .filter(keeps_secrets)
        .ok_or(client::Error::PlainUrl)?;
    let (saved, secret) = (saved_login(&url)?, hex::encode(rand::random::<[u8; 32]>()));
    let anonymous = Client::with_token(url.clone(), "".into())?;
    let page = anonymous
        .login_page(&LoginCredential::challenge(&secret))
        .await?;
    progress("Open this link in a browser, on any machine:");
    progress(format_args!("  {page}"));
    if !no_browser && io::stdin().is_terminal() && !is_set("SSH_CONNECTION") {
        // Without a browser here, the link still works elsewhere.
        let _ = open::that_detached(page.as_str());
    }

    let (credential, token) = ask_for_code(&url, &secret).await?;
    if let Ok(Some(earlier)) = saved.read() {
        let _ = Client::with_token(url, earlier)?
            .log_out(&Logout::default())
            .await;
    }
    saved.save(&credential)?;
    if is_set("RUNBELL_TOKEN") {
        progress("warning: RUNBELL_TOKEN is set, and the commands use that first");
    }
    let until = token.expires_at.map(time).unwrap_or_default();
    Ok(match options.json {
        true => output::json(&token),
        false => line(format_args!("Signed in as {} until {until}", token.name)),
    }?)
}

async fn ask_for_code(url: &Url, secret: &str) -> anyhow::Result<(String, Token)> {
    for _ in 0..MAX_TRIES {
        let _ = write!(io::stderr(), "The code that it shows: ");
        let typed = io::stdin().lines().next().context("no code was given")??;
        let code = String::from_iter(typed.chars().filter(char::is_ascii_alphanumeric));
        let credential = LoginCredential {
            secret,
            code: &code,
        }
        .token();
        match Client::with_token(url.clone(), credential.as_str().into())?
            .token()
            .await
        {
            Err(error) if error.status() == Some(401) => {
                progress("That is not the code for this link.")
            }
            token => return Ok((credential, token?)),
        }
    }
    bail!("not signed in; run `runbell login` again for a new link")
}

pub async fn logout(LogoutArgs { person, options }: LogoutArgs) -> anyhow::Result<()> {
    let (ended, text) = match person {
        Some(name) => {
            let ended = Client::new(&options)?
                .log_out(&Logout {
                    person: Some(name.clone()),
                })
                .await?
                .ended;
            if ended == 0 {
                progress("warning: check the name against `runbell audit --action sign_in`");
            }
            (
                ended,
                format!("Ended {} of {name}", counted(ended as usize, "sign-in")),
            )
        }
        None => match end_own(options.url()?).await? {
            true => (1, "Signed out".to_owned()),
            false => (0, "Not signed in".to_owned()),
        },
    };
    Ok(if options.json {
        output::json(&LoggedOut { ended })
    } else {
        line(text)
    }?)
}

/// Returns whether there was one.
async fn end_own(url: Url) -> anyhow::Result<bool> {
    let saved = saved_login(&url)?;
    let Some(credential) = saved.read()? else {
        return Ok(false);
    };
    saved.remove()?;
    match Client::with_token(url, credential)?.log_out(&Logout::default()).await {
        Err(error) if error.status() != Some(401) => {
            Err(error).context("the credential is removed here, but the service was not told, and takes a copy until it expires")
        }
        _ => Ok(true),
    }
}
