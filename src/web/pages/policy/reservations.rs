//! Reservations, and the running jobs that are in their way.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use jiff::Timestamp;

use super::{Listing, back_to, deleting, detour, name_in, read_members};
use crate::model::Paging;
use crate::model::cluster::Feature;
use crate::model::job::Job;
use crate::model::rulebook::{Booking, Members};
use crate::model::typed::parse_moment;
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::pages::form::Fields;
use crate::web::pages::show::{Link, Moment};
use crate::web::pages::viewer::Viewer;
use crate::web::request::{Path, Query};

const PAGE: &str = "/policy/reservations";
const PER_PAGE: u32 = 10;
const JOBS_SHOWN: usize = 10;

pub fn routes() -> Router<Portal> {
    Router::new()
        .route("/policy/reservations", get(list))
        .route("/clusters/{cluster}/reservations", post(save))
        .route("/clusters/{cluster}/reservations/{name}/delete", deleting::<Booking>(PAGE))
}

#[derive(Template, WebTemplate)]
#[template(path = "policy/reservations.html")]
struct Reservations {
    viewer: Viewer,
    list: Listing<Booking>,
    /// Of each in the list.
    in_the_way: Vec<Vec<Job>>,
    form: Booking,
    now: Timestamp,
}

async fn list(State(portal): State<Portal>, viewer: Viewer, Query(paging): Query<Paging>) -> Result<Response> {
    if let Some(detour) = detour(&portal.service, &viewer)? {
        return Ok(detour);
    }
    let list = Listing::<Booking>::load(&portal.service, &viewer, &Paging { limit: Some(PER_PAGE), ..paging })?;
    let mut in_the_way = Vec::new();
    for booking in &list.rules.items {
        in_the_way.push(portal.service.jobs_in_the_way(&viewer.caller, &list.cluster.name, &booking.name).await?);
    }
    let (now, (name, description, nodes)) = (Timestamp::now(), Default::default());
    let blank = Booking {
        name,
        description,
        nodes,
        maintenance: false,
        starts_at: now,
        ends_at: now,
        members: Members::default(),
    };
    Ok(Reservations { form: list.edited.clone().unwrap_or(blank), viewer, list, in_the_way, now }.into_response())
}

impl Reservations {
    fn ends_at(&self) -> Option<Timestamp> {
        self.list.edited.as_ref().map(|it| it.ends_at)
    }
}

async fn save(portal: State<Portal>, caller: Caller, Path(cluster): Path<String>, fields: Fields) -> Result<Redirect> {
    let name = name_in::<Booking>(&portal.service, &caller, &cluster, &fields)?;
    let booking = Booking {
        name: String::new(),
        description: fields.text("description"),
        nodes: fields.text("nodes"),
        maintenance: fields.has("maintenance"),
        starts_at: fields.required("starts_at", parse_moment)?,
        ends_at: fields.required("ends_at", parse_moment)?,
        members: read_members(&fields),
    };
    portal.service.reserve(&caller, &cluster, &name, booking).await.map(|_| back_to(PAGE, &cluster))
}
