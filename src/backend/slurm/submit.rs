//! Submitting. The intent is stored first, and each task is tagged with it in Slurm's comment, so a submission whose
//! answer was lost is found in the queue and never sent twice.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::script::{self, Batch};
use super::tools::Failure;
use super::{Slurm, text, unrecorded};
use crate::backend::{Error, Submission};
use crate::link::secret;
use crate::link::worker::Run;
use crate::model::job::Job;
use crate::model::person::AuditRecord;
use crate::model::spec::{Environment, JobSpec};
use crate::model::{Invalid, JobKey, PersonKey, shorten};
use crate::store::changes::{Changes, OpenSubmission};

const TAG: &str = "nodehouse:";
/// For one person, under way or in doubt.
const MAX_OPEN_SUBMISSIONS: usize = 256;
/// Slurm may act on a request long after its sender gave up. It is taken as lost when this many answers lack it.
const LOOKS_UNTIL_LOST: u32 = 12;
const IN_DOUBT: &str = "If Slurm took the job, it is listed as soon as Slurm tells of it, so do not submit it anew. \
    Sending the same form or Idempotency-Key again is safe.";

#[derive(Clone, Serialize, Deserialize)]
pub struct Intent {
    pub token: String,
    /// That of the job to come.
    pub key: JobKey,
    pub owner_key: PersonKey,
    pub owner: String,
    pub account: String,
    pub spec: Arc<JobSpec>,
    pub idempotency_key: Option<String>,
    pub warnings: Vec<String>,
    pub audit: AuditRecord,
    #[serde(skip)]
    pub is_being_sent: bool,
    /// The tasks that Slurm has listed, with their ids.
    #[serde(skip)]
    pub found: BTreeMap<usize, i64>,
    #[serde(skip)]
    looks: u32,
}

/// The token and the task's index.
pub fn tag_in(comment: &str) -> Option<(&str, usize)> {
    let (token, task) = comment.rsplit_once(TAG)?.1.split(' ').next()?.split_once(':')?;
    Some((token, task.parse().ok()?))
}

impl Slurm {
    pub(super) async fn submit_once(&self, submission: Submission) -> Result<Job, Error> {
        let Submission { account, spec, .. } = &submission;
        let array_size = self.known().site.array_size;
        script::batches(spec, "", array_size)?;
        if let Some(earlier) =
            submission.earlier(&self.tools.store, &self.tools.config.name).await.map_err(unrecorded)?
        {
            return earlier;
        }
        let environment = self.tools.environment(account, spec.base_env.clone()).await?;
        let batches = script::batches(spec, environment.get("HOME").map_or("", String::as_str), array_size)?;
        let intent = match self.intend(submission).await? {
            Ok(intent) => intent,
            Err(earlier) => return self.find_again(earlier, "An earlier try has had no answer yet.").await,
        };
        let (mut ids, mut remarks) = (vec![0; batches.len()], Vec::new());
        for batch in &batches {
            match self.send(&intent, batch, &ids, &environment).await {
                Ok((id, remark)) => {
                    ids[batch.task] = id;
                    remarks.extend(
                        Some(format!("Slurm says: {remark}")).filter(|it| !remark.is_empty() && !remarks.contains(it)),
                    );
                }
                Err(failure) => return self.fall_short(&intent, batch, &ids, failure).await,
            }
        }
        self.let_go(&intent.account, &ids).await;
        let mut ledger = self.ledger.lock().await;
        // Should the commit fail, the poller finds the job.
        if let Some(intent) = ledger.intents.get_mut(&intent.token) {
            intent.is_being_sent = false;
            intent.warnings.extend(remarks);
        }
        // Its user can speak for sbatch, so only the queue is believed that an id has passed to them.
        if ledger.is_anothers(&ids, &intent.account).await.map_err(unrecorded)? {
            drop(ledger);
            return self.find_again(intent.key, "Slurm gave it the id of an older job.").await;
        }
        let mut changes = Changes::default();
        ledger.begin().await.map_err(unrecorded)?;
        let key = ledger.adopt(&intent.token, &ids, &mut changes);
        ledger.commit([key], changes).await.map_err(unrecorded)?;
        drop(ledger);
        self.look_at(key, &ids).await;
        self.tools
            .store
            .job_by_key(key)
            .await
            .map_err(unrecorded)?
            .ok_or_else(|| unrecorded(anyhow::anyhow!("job {key} is gone")))
    }

    /// Stores the intent. If the same idempotency key has come before, gives the key of that one's job instead.
    async fn intend(&self, submission: Submission) -> Result<Result<Intent, JobKey>, Error> {
        let (store, mut ledger) = (&self.tools.store, self.ledger.lock().await);
        if let Some(earlier) = submission.earlier(store, &self.tools.config.name).await.map_err(unrecorded)? {
            return Ok(Err(earlier?.key));
        }
        let Submission { owner, account, spec, warnings, idempotency_key, audit, .. } = submission;
        let open = || ledger.intents.values().filter(|it| it.owner_key == owner.key);
        if let Some(earlier) = open().find(|it| idempotency_key.is_some() && it.idempotency_key == idempotency_key) {
            return Ok(Err(earlier.key));
        }
        if open().count() >= MAX_OPEN_SUBMISSIONS {
            return Err(Error::Unavailable(format!(
                "{MAX_OPEN_SUBMISSIONS} of your submissions await Slurm's answer. Try again later."
            )));
        }
        let intent = Intent {
            token: secret::generate().chars().filter(char::is_ascii_alphanumeric).take(16).collect(),
            key: JobKey(store.next_key()),
            owner_key: owner.key,
            owner: owner.name,
            account,
            spec: spec.into(),
            idempotency_key,
            warnings,
            audit,
            is_being_sent: true,
            found: BTreeMap::new(),
            looks: 0,
        };
        let json = serde_json::to_string(&intent).expect("it is plain data");
        let opened_submissions =
            vec![OpenSubmission { token: intent.token.clone(), cluster: self.tools.config.name.clone(), json }];
        store.apply(&Changes { opened_submissions, ..Changes::default() }).await.map_err(unrecorded)?;
        ledger.intents.insert(intent.token.clone(), intent.clone());
        Ok(Ok(intent))
    }

    /// Gives the id, and what else sbatch had to say.
    async fn send(
        &self,
        intent: &Intent,
        batch: &Batch,
        ids: &[i64],
        environment: &Environment,
    ) -> Result<(i64, String), Failure> {
        let mut args = batch.args(|task| ids[task].to_string());
        let comment = format!("{} {TAG}{}:{}", batch.comment, intent.token, batch.task);
        args.extend(["--parsable".into(), format!("--comment={}", comment.trim_start())]);
        // No task starts before Slurm has taken all. It checks less of a held job, so only those that could start are held.
        let is_last = ids.iter().filter(|id| **id == 0).count() == 1;
        args.extend((batch.after.is_empty() && !is_last).then(|| "--hold".into()));
        let mut env = environment.clone();
        env.extend(batch.env.clone().into_iter().chain(self.tools.config.env.clone()));
        // These would keep sbatch from returning, or send the job to another cluster.
        env.retain(|name, _| !["SBATCH_WAIT", "SBATCH_CLUSTERS", "SLURM_CLUSTERS"].contains(&name.as_str()));
        let run = Run {
            env,
            folder: batch.folder.clone(),
            input: batch.script.clone(),
            ..self.tools.command("sbatch", args)
        };
        let (output, errors) = self.tools.run(&intent.account, run).await?;
        // A site's wrapper may print more, and a federation adds ";CLUSTER".
        let id = output.lines().rev().find_map(|line| line.split(';').next()?.trim().parse().ok());
        let said = |text: &str| shorten(&text.replace("sbatch: ", "").trim().replace(char::is_control, " "), 500);
        match id.filter(|id| *id > 0) {
            Some(id) => Ok((id, said(&errors))),
            None => Err(Failure::Unanswered(format!("sbatch gave no id, but said {:?}.", said(&(output + &errors))))),
        }
    }

    /// Releases the tasks of a job that has several. Should that fail, the job shows as held and can be released.
    pub(super) async fn let_go(&self, account: &str, ids: &[i64]) {
        if ids.len() > 1 {
            _ = self.tools.run(account, self.tools.command("scontrol", ["release", &text::joined(ids)])).await;
        }
    }

    /// Cancels the tasks of a job of which Slurm did not take all, and forgets the intent. Else that stays in doubt.
    async fn withdraw(&self, token: &str, account: &str, ids: impl Iterator<Item = i64>) -> anyhow::Result<()> {
        let ids: Vec<_> = ids.map(|id| id.to_string()).collect();
        if ids.is_empty() || self.tools.run(account, self.tools.command("scancel", ids)).await.is_ok() {
            let mut ledger = self.ledger.lock().await;
            ledger.begin().await?;
            ledger.commit([], Changes { closed_submissions: vec![token.into()], ..Changes::default() }).await?;
        }
        Ok(())
    }

    async fn fall_short(&self, intent: &Intent, batch: &Batch, ids: &[i64], failure: Failure) -> Result<Job, Error> {
        let Intent { token, account, spec, .. } = intent;
        let is_in_doubt = matches!(failure, Failure::Unanswered(_));
        let withdrawn = if is_in_doubt {
            Ok(())
        } else {
            self.withdraw(token, account, ids.iter().copied().filter(|id| *id != 0)).await
        };
        self.ledger.lock().await.intents.entry(token.clone()).and_modify(|it| it.is_being_sent = false);
        withdrawn.map_err(unrecorded)?;
        let which = if ids.len() > 1 { format!("task {}", spec.task_label(batch.task)) } else { "the job".into() };
        Err(match failure {
            Failure::Unanswered(why) => return self.find_again(intent.key, &why).await,
            Failure::Unsent(why) => Error::Unavailable(format!("{why} The job was not submitted.")),
            Failure::NoFolder(why) if spec.tasks[batch.task].work_dir.is_empty() => {
                Invalid::new("work_dir", why).into()
            }
            Failure::NoFolder(why) => Invalid::new(format!("tasks[{}].work_dir", batch.task), why).into(),
            Failure::Refused(words) => {
                Invalid::new(field_at_fault(&words, spec), format!("Slurm refused {which}: {words}")).into()
            }
        })
    }

    /// Gives the poller two looks at the queue.
    async fn find_again(&self, key: JobKey, why: &str) -> Result<Job, Error> {
        for _ in 0..3 {
            if let Some(job) = self.tools.store.job_by_key(key).await.map_err(unrecorded)? {
                return Ok(job);
            }
            self.next_poll().await;
        }
        Err(Error::Unavailable(format!("{why} {IN_DOUBT}")))
    }

    /// After each answer that tells of all jobs.
    pub(super) async fn give_up_lost_submissions(&self) -> anyhow::Result<()> {
        let mut lost = Vec::new();
        for intent in self.ledger.lock().await.intents.values_mut().filter(|it| !it.is_being_sent) {
            intent.looks += 1;
            lost.extend((intent.looks >= LOOKS_UNTIL_LOST).then(|| intent.clone()));
        }
        for Intent { token, account, found, .. } in lost {
            self.withdraw(&token, &account, found.into_values()).await?;
        }
        Ok(())
    }
}

/// Only a field that the job has filled in; the script's directives are for Slurm's words to name.
fn field_at_fault(words: &str, spec: &JobSpec) -> &'static str {
    let words = words.to_ascii_lowercase();
    let signs = [
        ("account", "project", !spec.project.is_empty()),
        ("partition", "partition", !spec.partition.is_empty()),
        ("invalid qos", "qos", !spec.qos.is_empty()),
        ("reservation", "reservation", !spec.reservation.is_empty()),
        ("memory", "memory_mb", spec.memory_mb.is_some()),
        ("time limit", "time_limit_seconds", spec.time_limit_seconds.is_some()),
        ("gres", "gpus", spec.gpus.is_some()),
    ];
    signs.iter().find(|(sign, _, is_set)| *is_set && words.contains(sign)).map_or("tasks", |(_, field, _)| field)
}
