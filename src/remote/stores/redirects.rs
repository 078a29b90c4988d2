//! Follows a store's redirect, within the engine's confinement and without taking credentials to another server.

use std::sync::Arc;

use datafusion_predict_runtime::Result;
use object_store::client::{HttpRequest, HttpResponse};
use reqwest::header::{self, HeaderName};
use url::{Position, Url};

use crate::remote::address::Address;
use crate::remote::failure::failed;
use crate::remote::policy::Policy;

pub(super) const MAX_REDIRECTS: usize = 10;

/// The headers that say what is wanted. Each cloud has credentials in headers of its own, so no other is passed on.
const HARMLESS: [HeaderName; 5] = [
    header::RANGE,
    header::IF_MATCH,
    header::IF_NONE_MATCH,
    header::IF_MODIFIED_SINCE,
    header::IF_UNMODIFIED_SINCE,
];

/// The request to send next, if `response` redirects one that only reads.
pub(super) fn redirected(mut request: HttpRequest, response: &HttpResponse) -> Result<Option<HttpRequest>> {
    let location = response.headers().get(header::LOCATION).and_then(|location| location.to_str().ok());
    let Some(location) =
        location.filter(|_| response.status().is_redirection() && request.method().is_safe())
    else {
        return Ok(None);
    };
    let unusable = || failed("the server redirects to something that is not an http:// or https:// URL");
    let from = Url::parse(&request.uri().to_string()).map_err(|_| unusable())?;
    let to = from
        .join(location)
        .ok()
        .filter(|to| ["http", "https"].contains(&to.scheme()))
        .ok_or_else(unusable)?;
    // Without its password and its query, which may be a signature.
    let place = format!("{}://{}", to.scheme(), &to[Position::BeforeHost..Position::AfterPath]);
    // Only the request for a model has a policy.
    if let Some(policy) = request.extensions().get::<Arc<Policy>>().filter(|policy| policy.is_confined()) {
        let allowed = Address::parse(&place).and_then(|address| policy.allow(address));
        allowed.map_err(|cause| cause.about(format_args!("the server redirects to {place}")))?;
    }
    if to.origin() != from.origin() {
        let kept = request.headers().iter().filter(|(name, _)| HARMLESS.contains(name));
        *request.headers_mut() = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
    }
    let with_query = place + &to[Position::AfterPath..Position::AfterQuery];
    *request.uri_mut() = with_query.parse().map_err(|_| unusable())?;
    Ok(Some(request))
}
