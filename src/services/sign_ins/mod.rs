//! Signing in and out: with a token, through the OpenID provider, and at a terminal.

mod provider;

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;
use url::Url;

pub use self::provider::{Attempt, Provider};
use super::{
    access::{Access, SessionId, sign_ins_of, terminal_id},
    audit::Audit,
};
use crate::{
    api::LoginCredential,
    domain::{
        access::{
            Actor, Login, Method, Permit, Principal, Profile, Via, authorize,
            rights::{Administer, Read},
        },
        audit::{Action, Entry},
        names::is_word,
        text::{counted, cut},
        time::TimeExt,
    },
    runtime::{Error, Result, Runtime},
    store::SignIn,
};

const TOKEN_SESSION_LIFETIME: Duration = Duration::from_hours(7 * 24);
/// None of these can be taken for another.
const CODE_LETTERS: &[u8; 32] = b"23456789ABCDEFGHJKLMNPQRSTUVWXYZ";

pub struct SignIns {
    runtime: Arc<Runtime>,
    access: Arc<Access>,
    audit: Arc<Audit>,
    provider: watch::Sender<Option<Arc<Provider>>>,
}

pub struct Session {
    pub id: SessionId,
    pub lifetime: Duration,
}

impl SignIns {
    pub fn new(runtime: Arc<Runtime>, access: Arc<Access>, audit: Arc<Audit>) -> Self {
        let provider = watch::Sender::default();
        Self {
            runtime,
            access,
            audit,
            provider,
        }
    }

    pub fn load(&self, provider: Option<Provider>) {
        self.provider.send_replace(provider.map(Arc::new));
    }

    pub fn provider(&self) -> Result<Arc<Provider>> {
        let missing = || {
            Error::NotFound(
                "this service has no single sign-on; an operator can set up [auth.oidc]".to_owned(),
            )
        };
        self.provider.borrow().clone().ok_or_else(missing)
    }

    fn secret(&self) -> String {
        hex::encode(self.runtime.random.value::<[u8; 32]>())
    }

    /// The session stands for the token, and lasts no longer than that does. `None` for a token that is not known.
    pub async fn with_token(&self, token: &str) -> Result<Option<Session>> {
        let entry = Entry::new(Action::SignIn);
        let Some(principal) = self.access.api_token(token) else {
            self.audit
                .record_refusal(entry.refused("the token is not known"))
                .await;
            return Ok(None);
        };
        let entry = entry.by(principal.clone().through(Via::Dashboard).actor());
        if let Err(denied) = authorize(&principal, Read) {
            self.audit.record_refusal(entry.refused(denied)).await;
            return Err(denied.into());
        }
        let (id, mut work) = (SessionId(self.secret()), self.runtime.begin().await?);
        let until = work.now.plus(TOKEN_SESSION_LIFETIME);
        work.tx
            .save_session(&id.stored(), id.seal(token), until)
            .await?;
        work.audit(entry);
        work.commit().await?;
        Ok(Some(Session {
            id,
            lifetime: TOKEN_SESSION_LIFETIME,
        }))
    }

    /// Returns what the browser has to keep, and where it has to go.
    pub async fn begin(&self) -> Result<(Attempt, Url)> {
        let attempt = Attempt(self.secret());
        let url = self.provider()?.authorization_url(&attempt).await?;
        Ok((attempt, url))
    }

    /// `answer` is the attempt and its code, or why the browser came back without them.
    pub async fn finish(&self, answer: Result<(Attempt, &str)>) -> Result<Session> {
        let (provider, mut entry) = (self.provider()?, Entry::new(Action::SignIn));
        let signed_in = async {
            let (attempt, code) = answer?;
            let profile = provider.profile(&attempt, code).await?;
            entry = entry.clone().by(self.actor_for(&profile));
            self.admit(profile, provider.settings.session_lifetime, entry.clone())
                .await
        };
        let outcome = signed_in.await;
        match &outcome {
            Err(error @ Error::Forbidden(_)) => {
                self.audit.record_refusal(entry.refused(error)).await
            }
            Err(error @ Error::ProviderFailed(_)) => {
                self.audit.record_refusal(entry.failed(error)).await
            }
            _ => {}
        }
        outcome
    }

    fn actor_for(&self, profile: &Profile) -> Actor {
        let name = self.access.people().named(&profile.name).name;
        let login = Login {
            chain: Vec::new(),
            method: Method::Sso,
            person: Some(name.clone()),
            account: None,
        };
        Actor {
            name,
            via: Via::Dashboard,
            identity: None,
            login,
        }
    }

    async fn admit(&self, profile: Profile, lifetime: Duration, entry: Entry) -> Result<Session> {
        let mut work = self.runtime.begin().await?;
        // Also for somebody who is refused, so that their earlier sign-ins lose the same groups.
        work.tx.update_profile(&profile).await?;
        work.wake(sign_ins_of(&self.actor_for(&profile).name));
        let groups = match profile.groups.join(", ") {
            none if none.is_empty() => "no groups".to_owned(),
            some => format!("the groups {}", cut(&some, 500)),
        };
        if !self
            .access
            .principal_for(profile.clone())
            .is_some_and(|it| it.may(Read))
        {
            work.commit().await?;
            return Err(Error::Forbidden(format!(
                "no grant gives {} the `read` scope. The provider named {groups}; an operator can add a group to [[grants]]",
                profile.name
            )));
        }
        let (id, signed_in_at) = (SessionId(self.secret()), work.now);
        let sign_in = SignIn {
            profile,
            signed_in_at,
            expires_at: signed_in_at.plus(lifetime),
        };
        work.tx.add_sign_in(&id.stored(), &sign_in).await?;
        work.audit(entry.saying(format_args!("with {groups}")));
        work.commit().await?;
        Ok(Session { id, lifetime })
    }

    /// Gives the terminal that made the challenge a copy of the browser's sign-in. Returns the code to type there.
    pub async fn admit_terminal(
        &self,
        principal: &Principal,
        session: &SessionId,
        challenge: &str,
    ) -> Result<String> {
        let letter = |byte: &u8| {
            CODE_LETTERS
                .get(usize::from(byte % 32))
                .copied()
                .map(char::from)
        };
        let bytes: [u8; 12] = self.runtime.random.value();
        let code = Vec::from_iter(
            bytes
                .chunks(4)
                .map(|it| String::from_iter(it.iter().filter_map(letter))),
        )
        .join("-");

        let mut work = self.runtime.begin().await?;
        let sign_in = work.tx.sign_in(&session.stored()).await?;
        let sign_in = sign_in.ok_or_else(|| {
            Error::Forbidden("only single sign-on can sign a terminal in".to_owned())
        })?;
        work.tx
            .add_sign_in(&terminal_id(challenge, &code), &sign_in)
            .await?;
        work.audit(
            Entry::new(Action::SignIn)
                .by(principal.actor())
                .saying("for a terminal"),
        );
        work.commit().await?;
        Ok(code)
    }

    pub async fn end_session(&self, principal: &Principal, id: &SessionId) -> Result<()> {
        self.end_own(principal, &id.stored()).await
    }

    pub async fn end_terminal(&self, principal: &Principal, token: &str) -> Result<()> {
        let credential = LoginCredential::parse(token).filter(|_| principal.method == Method::Sso);
        let LoginCredential { secret, code } = credential.ok_or_else(|| {
            Error::Forbidden("this token is no sign-in, so it cannot be ended here; remove it or its grant from the settings".to_owned())
        })?;
        self.end_own(
            principal,
            &terminal_id(&LoginCredential::challenge(secret), code),
        )
        .await
    }

    async fn end_own(&self, principal: &Principal, id: &str) -> Result<()> {
        let mut work = self.runtime.begin().await?;
        work.tx.remove_session(id).await?;
        work.tx.remove_sign_in(id).await?;
        work.wake(sign_ins_of(&principal.name));
        work.audit(Entry::new(Action::SignOut).by(principal.actor()));
        work.commit().await
    }

    /// Counts them.
    pub async fn end_all(&self, principal: &Permit<Administer>, person: &str) -> Result<usize> {
        if !is_word(person.trim()) {
            return Err(Error::Invalid(
                "person: write a name on one line".to_owned(),
            ));
        }
        let (person, mut work) = (
            self.access.people().named(person.trim()),
            self.runtime.begin().await?,
        );
        let ended = work.tx.remove_sign_ins_of(&person, work.now).await?;
        work.wake(sign_ins_of(&person.name));
        let entry = Entry::new(Action::SignOut)
            .by(principal.actor())
            .on(&person.name);
        work.audit(entry.saying(format_args!("ended {}", counted(ended, "sign-in"))));
        work.commit().await?;
        Ok(ended)
    }
}
