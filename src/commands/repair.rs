//! `strew repair`.

use serde_json::json;
use strew_repo::{Access, ReadData, RepairReport};

use super::check::{loss_advice, report_json, report_lines, status_of};
use crate::cli::Global;
use crate::output::{self, count};
use crate::session::{Session, failures_json, warn_of_refusals};
use crate::status::Status;

/// Rebuild whatever is missing or damaged from what the other stores hold
#[derive(clap::Args)]
#[command(after_help = "Examples:
  strew repair --quick       # after a store was away: only what the listings show
  strew repair               # read everything, as `check --read-data` does
  strew repair --dry-run

It may be killed and run again. Exit status: that of a check afterwards.")]
pub struct Args {
    /// Mend only what the listings show, without reading the rest
    #[arg(long)]
    quick: bool,
    /// Say what would be mended, and write nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<Status> {
    let session = Session::new(global)?;
    let report =
        session.open(Access::Mend)?.repair(if args.quick { ReadData::None } else { ReadData::ALL }, args.dry_run)?;
    Ok(conclude(&session, &report, if args.dry_run { Occasion::DryRun } else { Occasion::Repair }))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    Repair,
    DryRun,
    /// That the stores lacked their new arrangement is no fault to tell of.
    NewStores,
}

/// Prints what a repair did. A closed pipe does not hide its status.
pub fn conclude(session: &Session<'_>, report: &RepairReport, occasion: Occasion) -> Status {
    let dry_run = occasion == Occasion::DryRun;
    let RepairReport { found, remaining, rebuilt, copied, salvaged_chunks, refusals, .. } = report;
    session.progress.clear();
    warn_of_refusals(refusals, "the next repair tries again");
    let print = || {
        if session.global.json {
            return output::json(&json!({
                "found": report_json(found), "remaining": report_json(remaining), "rebuilt": rebuilt, "copied": copied,
                "salvaged_chunks": salvaged_chunks, "refusals": failures_json(refusals), "dry_run": dry_run,
            }));
        }
        let (now, before) = (report_lines(remaining), report_lines(found));
        before
            .iter()
            .filter(|line| occasion != Occasion::NewStores && !now.contains(line))
            .try_for_each(|line| session.summary(format_args!("mended: {line}")))?;
        now.iter().try_for_each(output::line)?;
        let [rebuild, copy, salvage] =
            if dry_run { ["Would rebuild", "copy", "salvage"] } else { ["Rebuilt", "copied", "salvaged"] };
        let verdict = match status_of(remaining) {
            Status::Done => "All stores are level.",
            Status::Degraded if dry_run => "Nothing was written.",
            Status::Degraded => {
                "What is named above remains: bring the store back and run repair again, or use `strew store replace`."
            }
            _ => loss_advice(remaining),
        };
        let (rebuilt, copied, salvaged) =
            (count(*rebuilt, "large object"), count(*copied, "small object"), count(*salvaged_chunks, "chunk"));
        session.summary(format_args!("{rebuild} {rebuilt}, {copy} {copied}, {salvage} {salvaged}. {verdict}"))
    };
    let _ = print();
    status_of(remaining)
}
