//! Every statement runs on SQLite and, with the feature `lab`, on PostgreSQL.

/// Declares tests that get a [`Lab`], once for each database.
macro_rules! on_each_database {
    ($($test:ident),* $(,)?) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $test() -> anyhow::Result<()> {
                super::$test(super::Lab::new(None).await?).await
            }
        )*}

        #[cfg(feature = "lab")]
        mod postgres {$(
            #[tokio::test]
            async fn $test() -> anyhow::Result<()> {
                super::$test(super::Lab::new(Some(crate::store::tests::new_postgres().await?)).await?).await
            }
        )*}
    };
}

mod database;
mod jobs;
mod log;
pub mod nodes;
mod output;
mod people;
mod reports;
mod samples;

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use super::Store;
use super::changes::{Changes, Submitted};
use crate::model::job::{Job, JobState};
use crate::model::person::{Person, Role, Source};
use crate::model::spec::JobSpec;
use crate::model::{JobKey, Page, Paging};

/// A head's store on an empty database.
struct Lab {
    store: Store,
    url: Option<String>,
    folder: tempfile::TempDir,
}

impl std::ops::Deref for Lab {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

impl Lab {
    async fn new(url: Option<String>) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        Ok(Self { store: Store::open(url.as_deref(), folder.path()).await?.take_epoch().await?, url, folder })
    }

    async fn open_again(&self) -> Result<Store> {
        Store::open(self.url.as_deref(), self.folder.path()).await
    }

    async fn add(&self, person: &Person) -> Result<Option<Person>> {
        let mut write = self.write().await?;
        let added = write.add_person(person).await?;
        write.commit().await?;
        Ok(added)
    }

    async fn user(&self, name: &str) -> Result<Person> {
        Ok(self.add(&person(name)).await?.expect("the name is free"))
    }

    /// A queued job that is not stored yet. Its id is its key.
    fn new_job(&self, owner: &Person, name: &str) -> Job {
        let key = self.next_key();
        Job { owner_key: Some(owner.key), name: name.into(), ..Job::new(JobKey(key), "main", key, &owner.name, at(1)) }
    }
}

#[cfg(feature = "lab")]
async fn new_postgres() -> Result<String> {
    use anyhow::Context;
    use sqlx::Connection;
    let server = std::env::var("NODEHOUSE_TEST_POSTGRES").context("run this test through tests/run")?;
    let name = format!("store_{}", &crate::link::secret::fingerprint(crate::link::secret::generate())[..16]);
    sqlx::any::install_default_drivers();
    let mut connection = sqlx::AnyConnection::connect(&server).await?;
    super::sql::sql!(format!("CREATE DATABASE \"{name}\"")).run(&mut connection).await?;
    Ok(format!("{}/{name}", server.rsplit_once('/').context("the URL names no database")?.0))
}

pub fn person(name: &str) -> Person {
    Person {
        key: Default::default(),
        name: name.into(),
        display_name: String::new(),
        source: Source::Local,
        roles: vec![Role::User],
        account: None,
        disabled: false,
    }
}

fn submitting(jobs: &[Job]) -> Changes {
    let new = |job: &Job| (job.key, Submitted { spec: Arc::new(JobSpec::default()), idempotency_key: None });
    Changes { submitted: jobs.iter().map(new).collect(), ..changing(jobs) }
}

fn changing(jobs: &[Job]) -> Changes {
    Changes { jobs: jobs.iter().map(|job| (job.clone(), "{}".into())).collect(), ..Default::default() }
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_700_000_000 + second).unwrap()
}

/// A whole list, read three items at a time.
async fn walk<T>(read: impl AsyncFn(&Paging) -> Result<Page<T>>) -> Result<Vec<T>> {
    let (mut items, mut paging) = (Vec::new(), Paging::first(3));
    loop {
        let page = read(&paging).await?;
        assert!(page.items.len() == 3 || page.next.is_none(), "only the last page is short");
        assert!(!page.items.is_empty() || paging.cursor.is_none(), "no cursor leads to an empty page");
        items.extend(page.items);
        let Some(next) = page.next else { return Ok(items) };
        paging.cursor = Some(next);
    }
}

/// For types that cannot be compared.
#[track_caller]
fn assert_same(left: impl std::fmt::Debug, right: impl std::fmt::Debug) {
    assert_eq!(format!("{left:#?}"), format!("{right:#?}"));
}
