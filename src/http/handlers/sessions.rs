//! `/_session`: logging in and out with a cookie.

use std::collections::HashMap;

use hyper::header::SET_COOKIE;
use serde_json::json;

use crate::http::auth::{Identity, make_removal_cookie};
use crate::http::context::RequestContext;
use crate::http::error::{HttpError, HttpResult};
use crate::http::options::Options;
use crate::http::response::{make_json_response, with_header};

const LOGIN_FIELDS: Options = Options::honoured(&["name", "username", "password"]);

pub(in crate::http) async fn get_session(context: &mut RequestContext<'_>) -> HttpResult {
    let identity = context.identity.as_ref();
    let mut info = json!({"authentication_handlers": ["cookie", "default"]});
    if let Some(identity) = identity {
        info["authenticated"] = if identity.has_session() { "cookie" } else { "default" }.into();
    }
    let user = json!({"name": identity.map(Identity::name), "roles": identity.map_or_default(Identity::list_roles)});
    Ok(make_json_response(&json!({"ok": true, "userCtx": user, "info": info})))
}

pub(in crate::http) async fn log_in(context: &mut RequestContext<'_>) -> HttpResult {
    let fields = parse_login_fields(context).await?;
    let name = fields.get("name").or(fields.get("username"));
    let name = name.ok_or_else(|| HttpError::bad_request("request body must contain a username"))?;
    let password = fields.get("password").map_or("", String::as_str);
    let identity = context.state.authenticator.verify_credentials(name, password).await?;
    let response = make_json_response(&json!({"ok": true, "name": identity.name(), "roles": identity.list_roles()}));
    Ok(with_header(response, SET_COOKIE, identity.start_session(context.state.tls.is_some())))
}

async fn parse_login_fields(context: &mut RequestContext<'_>) -> HttpResult<HashMap<String, String>> {
    if context.has_content_type("application/x-www-form-urlencoded") {
        return context.parse_body(|form| collect_fields(form_urlencoded::parse(form))).await;
    }
    context
        .parse_object(|body| {
            collect_fields(body.members().filter_map(|(name, value)| Some((name.as_str()?, value.as_str()?))))
        })
        .await
}

fn collect_fields<T: Into<String>>(fields: impl Iterator<Item = (T, T)>) -> HttpResult<HashMap<String, String>> {
    let fields = fields.map(|(name, value)| (name.into(), value.into()));
    fields.map(|(name, value)| LOGIN_FIELDS.validate(&name, value.as_bytes()).map(|()| (name, value))).collect()
}

pub(in crate::http) async fn log_out(context: &mut RequestContext<'_>) -> HttpResult {
    context.state.authenticator.end_session(&context.head.headers).await?;
    let cookie = make_removal_cookie(context.state.tls.is_some());
    Ok(with_header(make_json_response(&json!({"ok": true})), SET_COOKIE, cookie))
}
