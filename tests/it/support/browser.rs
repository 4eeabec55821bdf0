//! The dashboard, without a browser.

use reqwest::{Client, RequestBuilder, redirect};

use super::{Reply, Rig};

pub struct Visitor {
    url: String,
    http: Client,
    pub cookie: String,
}

impl Rig {
    pub fn stranger(&self) -> Visitor {
        let http = Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .pool_max_idle_per_host(0)
            .redirect(redirect::Policy::none());
        Visitor {
            url: self.url.clone(),
            http: http.build().unwrap(),
            cookie: String::new(),
        }
    }

    pub async fn sign_in(&self, token: &str) -> Visitor {
        let stranger = self.stranger();
        let reply = Reply::to(stranger.posting("/login", &[("token", token)])).await;
        let cookie = reply
            .header("set-cookie")
            .split(';')
            .next()
            .unwrap()
            .to_owned();
        Visitor { cookie, ..stranger }
    }
}

impl Visitor {
    pub async fn get(&self, path: &str) -> Reply {
        Reply::to(
            self.http
                .get(format!("{}{path}", self.url))
                .header("accept", "text/html")
                .header("cookie", &self.cookie),
        )
        .await
    }

    pub async fn page(&self, path: &str) -> String {
        let reply = self.get(path).await;
        assert_eq!(reply.status, 200, "{path}: {}", reply.text);
        reply.text
    }

    pub fn posting(&self, path: &str, form: &[(&str, &str)]) -> RequestBuilder {
        self.http
            .post(format!("{}{path}", self.url))
            .header("cookie", &self.cookie)
            .form(form)
    }

    pub async fn key(&self) -> String {
        let page = self.page("/rollouts").await;
        page.split_once(r#"name="key" value=""#).unwrap().1[..64].to_owned()
    }

    /// Submits and follows the redirect. Returns the page's refusal, if it has one.
    pub async fn refusal_of(&self, path: &str, form: &[(&str, &str)]) -> Option<String> {
        let reply = self.submit(path, form).await;
        assert_eq!(reply.status, 303, "{}", reply.text);
        let set = reply.headers.get_all("set-cookie").iter();
        let set = set.map(|it| it.to_str().unwrap().split(';').next().unwrap());
        let cookies = Vec::from_iter(set.chain([&*self.cookie])).join("; ");
        let next = self
            .http
            .get(format!("{}{}", self.url, reply.header("location")));
        let page = Reply::to(next.header("cookie", cookies)).await.text;
        let (_, notice) = page.split_once(r#"class="notice bad" role="alert">"#)?;
        let notice = notice.split("</div>").next()?;
        Some(notice.replace("<code>", "`").replace("</code>", "`"))
    }

    pub async fn submit(&self, path: &str, form: &[(&str, &str)]) -> Reply {
        Reply::to(self.posting(path, &[form, &[("key", &self.key().await)]].concat())).await
    }
}
