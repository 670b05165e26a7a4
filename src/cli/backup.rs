//! `backup` and `restore`. They work on the store that the head's settings name, and not through a head.

use std::fs::{DirBuilder, File};
use std::io::Read;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::head::Place;
use crate::config::head::HeadConfig;
use crate::model::units;
use crate::store::backup::{self, Summary};

const GZIP: [u8; 2] = [0x1f, 0x8b];

#[derive(clap::Args)]
pub struct Options {
    /// The backup; - for standard output or input
    file: PathBuf,
    #[command(flatten)]
    place: Place,
}

pub async fn backup(Options { file, place }: Options) -> Result<()> {
    let config = place.settings_of_a_store()?;
    crate::service::check_has_store(&config)?;
    let (url, folder) = (config.database.url.as_deref(), &config.data_dir);
    if file.as_os_str() == "-" {
        return backup::write(url, folder, std::io::stdout().lock()).await.map(drop);
    }
    ensure!(!file.exists() || file.is_file(), "{} is not a file; name the file to write", file.display());
    let mut start = [0; 2];
    let is_other = File::open(&file).and_then(|mut it| it.read_exact(&mut start)).is_ok() && start != GZIP;
    ensure!(!is_other, "{} is there already, and is not a backup", file.display());
    // An earlier backup stays whole until this one is.
    let draft = file.with_added_extension(format!("{}.part", std::process::id()));
    let written = async {
        let output = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        let summary = backup::write(url, folder, &output).await?;
        output.sync_all().and_then(|()| std::fs::rename(&draft, &file))?;
        anyhow::Ok(summary)
    };
    let written = written.await.inspect_err(|_| _ = std::fs::remove_file(&draft));
    let Summary { rows, .. } = written.with_context(|| format!("cannot back up to {}", file.display()))?;
    let (rows, store) = (units::count(rows, "row"), store_name(url, folder));
    println!("Wrote {rows} of {store} to {}. It holds the cluster's keys, so keep it private.", file.display());
    Ok(())
}

pub async fn restore(Options { file, place }: Options) -> Result<()> {
    let HeadConfig { database, data_dir, .. } = place.settings()?;
    let restored = async {
        let input: Box<dyn Read> =
            if file.as_os_str() == "-" { Box::new(std::io::stdin()) } else { Box::new(File::open(&file)?) };
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&data_dir);
        made.with_context(|| format!("cannot make {}", data_dir.display()))?;
        ensure!(
            database.url.is_some() || data_dir.metadata()?.uid() == rustix::process::geteuid().as_raw(),
            "{} is another account's, which could not open the store. Run this as that account, with `runuser -u`",
            data_dir.display()
        );
        backup::restore(database.url.as_deref(), &data_dir, input).await
    };
    let Summary { made_at, rows } = restored.await.with_context(|| format!("cannot restore {}", file.display()))?;
    println!(
        "Restored {} from {made_at:.0} to {}. Start the head. No job starts until you have run `nodehouse cluster resume`.",
        units::count(rows, "row"),
        store_name(database.url.as_deref(), &data_dir)
    );
    Ok(())
}

fn store_name(url: Option<&str>, folder: &Path) -> String {
    url.map_or_else(|| format!("the store in {}", folder.display()), |_| "PostgreSQL".into())
}
