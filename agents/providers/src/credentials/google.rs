//! Google's application default credentials.

use google_cloud_auth::credentials::{Builder, CacheableResource, Credentials};
use parking_lot::Mutex;

use super::{Credential, Issued, explain};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

/// The library renews its token in the background for as long as this holds it.
#[derive(Default)]
pub(super) struct Source(Mutex<Option<Credentials>>);

impl Source {
    pub(super) async fn obtain(&self, is_forced: bool) -> Result<Issued, String> {
        // Taken out, so that after a failure it starts anew.
        let earlier = self.0.lock().take().filter(|_| !is_forced);
        let credentials =
            earlier.map_or_else(|| Builder::default().with_scopes([SCOPE]).build(), Ok);
        let credentials = credentials.map_err(|error| explain(&error))?;
        let headers =
            credentials.headers(Default::default()).await.map_err(|error| explain(&error))?;
        let CacheableResource::New { data, .. } = headers else {
            return Err("no token came".into());
        };
        *self.0.lock() = Some(credentials);
        Ok(Issued { credential: Credential::Token(data), expires: None })
    }
}
