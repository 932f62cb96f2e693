//! `strew store`.

use serde_json::json;
use strew_repo::{Access, ReadData, Repository, StoreStatus};
use strew_store::backend::normalize;

use super::repair::{self, Occasion};
use crate::cli::Global;
use crate::output::{self, escape};
use crate::session::{Session, open_store};
use crate::status::{Status, usage};

/// List, add or replace the repository's stores
#[derive(clap::Args)]
#[command(after_help = "Examples:
  strew store list
  strew store add /mnt/second                     # from one store to 1 of 2
  strew store add sftp://me@nas/strew --need 2    # from 1 of 2 to 2 of 3
  strew store replace /mnt/dead /mnt/new
  strew store replace /mnt/disk /mnt/disk         # a new, empty disk in the old one's place

Every snapshot can be restored while these run. After a kill, give the same command again.")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the member stores
    List,
    /// Make a store a further member, and re-encode the data over all of them
    Add {
        url: String,
        /// How many stores it will take to restore [default: as many as now]
        #[arg(long, value_name = "K")]
        need: Option<usize>,
    },
    /// Put another store in a member's place, dead or alive, and fill it
    Replace {
        /// The member's location or id
        old: String,
        new: String,
    },
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<Status> {
    let session = Session::new(global)?;
    match args.action {
        Action::List => list(&session),
        Action::Add { url, need } => change(&session, &url, None, need),
        Action::Replace { old, new } => change(&session, &new, Some(&old), None),
    }
}

fn list(session: &Session<'_>) -> anyhow::Result<Status> {
    let repository = session.open(Access::Write)?;
    let members = repository.members();
    if session.global.json {
        let member = |store: &StoreStatus| json!({ "id": store.id.to_string(), "store": store.location, "cause": store.failure });
        output::json(&members.iter().map(member).collect::<Vec<_>>())?;
    } else {
        let missing = |cause: &String| format!("missing: {}", escape(cause));
        let state = |store: &StoreStatus| store.failure.as_ref().map_or("reachable".into(), missing);
        output::table(
            &["ID", "Store", "State"],
            members.iter().map(|store| vec![store.id.short(), escape(&store.location), state(store)]),
        )?;
    }
    session.summary(format_args!("Any {} bring the data back.", repository.geometry()))?;
    Ok(Status::Done)
}

/// A store's location without its options, by which two spellings are told to be the same.
fn place(location: &str) -> anyhow::Result<String> {
    Ok(open_store(&normalize(location).map_err(usage)?)?.location().to_owned())
}

fn change(session: &Session<'_>, new: &str, old: Option<&str>, need: Option<usize>) -> anyhow::Result<Status> {
    let (new, new_place) = (normalize(new).map_err(usage)?, place(new)?);
    let mut known = Vec::new();
    for location in session.locations()? {
        known.push((place(&location)?, location));
    }
    let repository = session.open(Access::Mend)?;
    let ids = |repository: &Repository| Vec::from_iter(repository.members().iter().map(|member| member.id));
    let members = ids(&repository);
    let mut repository = match old {
        None => repository.add_store(open_store(&new)?, need)?,
        Some(old) => {
            let is_id =
                old.len() >= 8 && repository.members().iter().any(|member| member.id.to_string().starts_with(old));
            repository.replace_store(&if is_id { old.to_owned() } else { place(old)? }, open_store(&new)?)?
        }
    };
    known.retain(|(place, _)| *place != new_place);
    known.push((new_place, new));
    // The store that leaves stays in the profile, to be read from, until the others hold everything.
    save(session, &repository, &known)?;
    // A store that is a member already was filled by someone else, so its listing is not taken on trust.
    let read = if old.is_some() && ids(&repository) == members { ReadData::ALL } else { ReadData::None };
    let status = repair::conclude(session, &repository.repair(read, false)?, Occasion::NewStores);
    if status == Status::Done {
        known.retain(|(place, _)| repository.members().iter().any(|member| member.location == *place));
        save(session, &repository, &known)?;
        session.summary(format_args!(
            "The repository is now {}. Other machines need the new list of stores.",
            repository.geometry()
        ))?;
    }
    Ok(status)
}

fn save(session: &Session<'_>, repository: &Repository, stores: &[(String, String)]) -> anyhow::Result<()> {
    if !session.is_profiles(repository) {
        return Ok(());
    }
    session.profile.save(repository.id(), &stores.iter().map(|(_, location)| location.clone()).collect::<Vec<_>>())
}
