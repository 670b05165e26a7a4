//! `sacctmgr` and `sshare`, as far as clients use them to learn which accounts, here projects, the caller may name.

use anyhow::{Result, ensure};

use super::given::{Given, Options};
use super::{connect, read, sacct, say};
use crate::formats::sbatch::options::Support::Honoured;
use crate::model::cluster::JobChoices;

pub const OPTIONS: Options =
    &[(Honoured, "n/noheader p/parsable P/parsable2 s/associations U/Users o/format= u/users=")];
const FIELDS: &str = "Account=10 Cluster=10 User=10 Partition=10 QOS=20";

pub async fn run(given: &Given) -> Result<()> {
    given.heed("associations|Users");
    let (mut format, mut words) = (given.get("format"), Vec::from_iter(given.list("users").unwrap_or_default()));
    for word in &given.operands {
        match word.split_once('=') {
            Some((key, value)) if key.eq_ignore_ascii_case("format") => format = Some(value),
            other => words.push(other.map_or(word, |(_, value)| value)),
        }
    }
    let (session, cluster) = connect(given.get("clusters")).await?;
    let me = session.api.get(&["me"]).await?;
    let account = me["account"].as_str().unwrap_or_default();
    let plain = "list show user users account accounts assoc association associations where withassoc";
    let is_own = |word: &&str| *word == account || plain.split(' ').any(|it| it.eq_ignore_ascii_case(word));
    ensure!(
        words.iter().all(is_own) && (given.program == "sshare" || words.len() > 1),
        "this only lists your own accounts here, as in `sacctmgr list associations`. See `nodehouse project` for the rest"
    );
    let choices: JobChoices = read(session.api.get(&session.in_cluster(&["choices"])).await?)?;
    let columns = sacct::columns(FIELDS, format.unwrap_or("Cluster,Account,User"))?;
    let line = |project: &String| {
        let known = [("Account", project.as_str()), ("Cluster", &cluster.name), ("User", account)];
        columns.iter().map(|(field, _)| known.iter().find(|it| it.0 == *field).map_or("", |it| it.1).into()).collect()
    };
    say(&sacct::table(given, &columns, choices.projects.iter().map(line).collect()))
}
