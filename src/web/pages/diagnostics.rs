//! Diagnostics: the checks, what they found, and the site's own scripts.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::Redirect;
use axum::routing::{get, post};

use super::form::Fields;
use super::show::{BAD, Figure, GOOD, Moment, OFF, Tag, WARNING, Word};
use super::viewer::Viewer;
use crate::model::check::{Builtin, Check, Finding, FindingFilter, SiteCheck, Verdict};
use crate::model::{Invalid, Page, Paging};
use crate::service::diagnostics::CheckRun;
use crate::service::{Action, Caller, Error, Result};
use crate::web::Portal;
use crate::web::request::{Path, Query};

pub fn routes() -> Router<Portal> {
    Router::new()
        .route("/diagnostics", get(show).post(run))
        .route("/diagnostics/script", get(edit).post(save))
        .route("/diagnostics/script/{name}/remove", post(remove))
}

#[derive(Template, WebTemplate)]
#[template(path = "watching/diagnostics.html")]
struct Diagnostics {
    viewer: Viewer,
    checks: Vec<Check>,
    /// Of the chosen check, or else those that call for something.
    findings: Page<Finding>,
    interval_seconds: Option<u64>,
}

async fn show(
    State(portal): State<Portal>,
    viewer: Viewer,
    Query(mut filter): Query<FindingFilter>,
    Query(mut paging): Query<Paging>,
) -> Result<Diagnostics> {
    let (service, caller) = (&portal.service, &viewer.caller);
    paging.limit.get_or_insert(25);
    filter.verdict = filter.verdict.or(filter.check.is_none().then_some(Verdict::Warning));
    Ok(Diagnostics {
        checks: service.checks(caller, &filter).await?,
        findings: service.findings(caller, &filter, &paging).await?,
        interval_seconds: service.settings(caller)?.check_interval_seconds,
        viewer,
    })
}

impl Diagnostics {
    /// A remedy is said once for the rows of one check.
    fn groups(&self) -> impl Iterator<Item = &[Finding]> {
        self.findings.items.chunk_by(|one, other| (&one.check, one.verdict) == (&other.check, other.verdict))
    }
}

fn builtin(check: &Check) -> Option<Builtin> {
    check.name.parse().ok()
}

impl Word for Verdict {}

impl Tag for Verdict {
    fn look(&self) -> (&'static str, &'static str) {
        match self {
            Self::Failed => BAD,
            Self::Warning => WARNING,
            Self::Passed => GOOD,
            Self::Skipped => OFF,
        }
    }
}

async fn run(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<String> {
    let cluster = fields.stated("cluster");
    let run = CheckRun { checks: fields.all("check").into(), cluster, nodes: fields.text("nodes") };
    Ok(format!("Started {}.", (portal.service.run_checks(&caller, run).await?.len() as u64).of("check")))
}

#[derive(Template, WebTemplate)]
#[template(path = "watching/script.html")]
struct ScriptPage {
    viewer: Viewer,
    check: SiteCheck,
}

async fn edit(State(portal): State<Portal>, viewer: Viewer) -> Result<ScriptPage> {
    let name = viewer.parameter("name");
    let check = match portal.service.site_checks(&viewer.caller).await?.into_iter().find(|check| check.name == name) {
        Some(check) => check,
        None if name.is_empty() => {
            SiteCheck { account: viewer.caller.person.account.clone().unwrap_or_default(), ..Default::default() }
        }
        None => return Err(Error::NotFound(format!("The site has no check {name:?}."))),
    };
    Ok(ScriptPage { viewer, check })
}

async fn save(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<Redirect> {
    let [name, remedy, group, account] = ["name", "remedy", "group", "account"].map(|name| fields.text(name));
    if fields.has("is_new")
        && portal.service.site_checks(&caller).await?.iter().any(|it| it.name.eq_ignore_ascii_case(&name))
    {
        return Err(Invalid::new("name", "A check has this name already.").into());
    }
    let check = SiteCheck { name, script: fields.exact("script").into(), remedy, group, account };
    portal.service.set_site_check(&caller, check).await.map(|_| Redirect::to("/diagnostics"))
}

async fn remove(State(portal): State<Portal>, caller: Caller, Path(name): Path<String>) -> Result<Redirect> {
    portal.service.remove_site_check(&caller, &name).await.map(|()| Redirect::to("/diagnostics"))
}
