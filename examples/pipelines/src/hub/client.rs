//! Single requests to the Hub.

use std::io::{Read, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ureq::http::{HeaderMap, Method, Request, Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};
use url::Url;

use super::environment;
use super::retry::Failure;

const MAX_REDIRECTS: usize = 10;

/// What the Hub says of a file.
pub struct Answer {
    /// The repository's commit. A mirror may leave it out when it has no such file.
    pub commit: Option<String>,
    pub file: Option<Remote>,
}

/// A file that the Hub has.
pub struct Remote {
    pub etag: String,
    pub size: Option<u64>,
    url: Url,
}

pub struct Client {
    agent: Agent,
    endpoint: Url,
    token: Option<String>,
    /// The variable that names a proxy.
    proxy: Option<&'static str>,
    pub repository: String,
}

impl Client {
    pub fn new(repository: &str) -> Result<Self> {
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("quantlane/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .http_status_as_error(false)
            // A file's commit, ETag and size are in the headers of its redirect.
            .max_redirects(0);
        Ok(Self {
            agent: config.build().new_agent(),
            endpoint: environment::endpoint()?,
            token: environment::token()?,
            proxy: environment::proxy()?,
            repository: repository.into(),
        })
    }

    /// Asks about the file `name` at `revision`, which is a branch or a commit.
    pub fn ask(&self, revision: &str, name: &str) -> Result<Answer, Failure> {
        let mut url = self.endpoint.clone();
        url.path_segments_mut()
            .map_err(|()| anyhow!("HF_ENDPOINT cannot have a path"))?
            .pop_if_empty()
            .extend(self.repository.split('/'))
            .extend(["resolve", revision])
            .extend(name.split('/'));

        let (mut commit, mut etag) = (None, None);
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(Method::HEAD, &url, "HF_HUB_ETAG_TIMEOUT")?;
            let headers = response.headers();
            let owned = |name| header(headers, name).map(str::to_owned);
            commit = commit.or_else(|| owned("x-repo-commit"));
            etag = etag.or_else(|| owned("x-linked-etag"));
            let linked_size = number(headers, "x-linked-size");

            let size = match redirect(&url, &response)? {
                Some(_) if linked_size.is_some() => linked_size,
                Some(next) => {
                    url = next;
                    continue;
                }
                // After a linked ETag, it is the store that has lost a file which the model has.
                None if etag.is_none() && lacks_file(&response) => {
                    return Ok(Answer { commit, file: None });
                }
                None => {
                    self.check(&response)?;
                    linked_size.or_else(|| number(headers, "content-length"))
                }
            };
            let etag = etag.or_else(|| owned("etag")).filter(|_| commit.is_some());
            let etag = etag.context(
                "the answer lacks the Hub's X-Repo-Commit or ETag: check HF_ENDPOINT and any proxy",
            )?;
            let etag = etag.trim_start_matches("W/").trim_matches('"').to_owned();
            let file = Some(Remote { etag, size, url });
            return Ok(Answer { commit, file });
        }
        Err(endless_redirects())
    }

    /// Writes `file` to `sink`, and fails unless all of it came.
    pub fn fetch(&self, file: &Remote, sink: impl Write) -> Result<(), Failure> {
        let mut url = file.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(Method::GET, &url, "HF_HUB_DOWNLOAD_TIMEOUT")?;
            if let Some(next) = redirect(&url, &response)? {
                url = next;
                continue;
            }
            self.check(&response)?;
            let size = file.size.or(response.body().content_length());
            let size = size.context("the Hub does not state the file's size")?;
            return receive(response.into_body().into_reader(), size, sink);
        }
        Err(endless_redirects())
    }

    /// The variable `timeout` limits each silence, so a slow download may take as long as it needs.
    fn send(&self, method: Method, url: &Url, timeout: &str) -> Result<Response<Body>, Failure> {
        let mut request = Request::builder().method(method).uri(url.as_str());
        if let Some(token) = &self.token
            && url.origin() == self.endpoint.origin()
        {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let request = request
            .body(())
            .context("the token or the address is not valid in a request")?;
        let limit = Some(environment::timeout(timeout)?);
        let request = self
            .agent
            .configure_request(request)
            .timeout_resolve(limit)
            .timeout_connect(limit)
            .timeout_per_write(limit)
            .timeout_per_read(limit);
        self.agent.run(request.build()).map_err(|error| {
            let route = self.proxy.map(|name| format!(" and the proxy in {name}"));
            let route = route.unwrap_or_default();
            Failure::passing(match error {
                ureq::Error::Timeout(_) => anyhow!("the Hub timed out: {timeout} sets the limit"),
                _ => anyhow!(
                    "cannot reach the Hub ({error}): check the network{route}, set \
                     HF_HUB_OFFLINE=1 to use only the cache, or give --model a folder or a saved file"
                ),
            })
        })
    }

    fn check(&self, response: &Response<Body>) -> Result<(), Failure> {
        let (status, headers) = (response.status(), response.headers());
        let error = anyhow!("the Hub answers {status}");
        let no_repository = header(headers, "x-error-code") == Some("RepoNotFound");
        match status.as_u16() {
            200 => Ok(()),
            429 if let Some(reset) = rate_limit_reset(headers) => {
                Err(Failure::Limited(error, reset))
            }
            408 | 429 | 500..=599 => {
                let asked = number(headers, "retry-after").unwrap_or(0);
                Err(Failure::Passing(error, Duration::from_secs(asked)))
            }
            code if matches!(code, 401 | 403) || no_repository => Err(anyhow!(
                "the Hub has no model {}, or it is private or gated and needs a valid HF_TOKEN",
                self.repository
            )
            .into()),
            _ => Err(error.into()),
        }
    }
}

fn receive(body: impl Read, size: u64, mut sink: impl Write) -> Result<(), Failure> {
    // One byte more shows a body that is too long, and an endless one cannot fill the disk.
    let mut body = body.take(size.saturating_add(1));
    let mut buffer = vec![0; 1 << 16];
    let mut received = 0;
    loop {
        let count = body.read(&mut buffer).map_err(|error| {
            let cause = match ureq::Error::from(error) {
                ureq::Error::Timeout(_) => {
                    "timed out: HF_HUB_DOWNLOAD_TIMEOUT sets the limit".into()
                }
                error => format!("broke off ({error})"),
            };
            Failure::passing(anyhow!("after {received} of {size} bytes, the Hub {cause}"))
        })?;
        if count == 0 {
            break;
        }
        sink.write_all(&buffer[..count])
            .context("cannot write to the cache")?;
        received += count as u64;
    }
    if received != size {
        let error = anyhow!("what the Hub sent is not the {size} bytes that it announced");
        return Err(Failure::passing(error));
    }
    Ok(())
}

/// When every quota that is used up has been renewed. `RateLimit` lists them as `"NAME";r=0;t=8`,
/// with the requests that remain and the seconds until then.
fn rate_limit_reset(headers: &HeaderMap) -> Option<Duration> {
    let lists = headers
        .get_all("ratelimit")
        .iter()
        .flat_map(|list| list.to_str());
    let seconds = lists.flat_map(|list| list.split(',')).filter_map(|quota| {
        let parameter = |name| {
            let mut pairs = quota.split(';').filter_map(|pair| pair.split_once('='));
            let (_, value) = pairs.find(|(key, _)| key.trim() == name)?;
            value.trim().parse::<u64>().ok()
        };
        parameter("t").filter(|_| parameter("r") == Some(0))
    });
    seconds.max().map(Duration::from_secs)
}

/// A missing repository or revision is a 404 too, with another code. A mirror may give no code.
fn lacks_file(response: &Response<Body>) -> bool {
    let code = header(response.headers(), "x-error-code");
    response.status() == StatusCode::NOT_FOUND && matches!(code, None | Some("EntryNotFound"))
}

fn redirect(from: &Url, response: &Response<Body>) -> Result<Option<Url>> {
    header(response.headers(), "location")
        .filter(|_| response.status().is_redirection())
        .map(|location| from.join(location))
        .transpose()
        .context("the Hub redirects to an invalid address")
}

fn endless_redirects() -> Failure {
    anyhow!("the Hub redirects more than {MAX_REDIRECTS} times").into()
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn number(headers: &HeaderMap, name: &str) -> Option<u64> {
    header(headers, name)?.parse().ok()
}
