//! `strew check`.

use serde_json::{Value, json};
use strew_repo::{Access, CheckReport, Loss, ReadData, StoreFault};

use crate::cli::Global;
use crate::output::{self, count, escape};
use crate::session::Session;
use crate::status::Status;

/// Verify the repository, and name the stores at fault and the files that are lost; it writes nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  strew check                            # structure, signatures, and that every shard is there
  strew check --read-data                # read and verify everything, parity too
  strew check --read-data=$(date +%u)/7  # a seventh each day

Exit status: 0 all is well; 4 `strew repair` can mend everything; 1 data is lost.")]
pub struct Args {
    /// Read every piece of every pack, or of the N-th of T shares of them
    #[arg(long, value_name = "N/T", num_args = 0..=1, require_equals = true, default_missing_value = "1/1", value_parser = parse_share)]
    read_data: Option<ReadData>,
}

fn parse_share(text: &str) -> Result<ReadData, &'static str> {
    let numbers = text.split_once('/').and_then(|(part, of)| Some((part.parse().ok()?, of.parse().ok()?)));
    let numbers = numbers.filter(|(part, of)| (1..=*of).contains(part));
    numbers.map(|(part, of)| ReadData::Share { part, of }).ok_or("give N/T with 1 ≤ N ≤ T, such as 2/7")
}

pub fn status_of(report: &CheckReport) -> Status {
    match (report.is_clean(), report.losses.is_empty() && report.out_of_reach.is_empty()) {
        (true, _) => Status::Done,
        (false, true) => Status::Degraded,
        (false, false) => Status::Failed,
    }
}

pub fn report_json(report: &CheckReport) -> Value {
    let fault = |StoreFault { location, cause, objects, .. }: &StoreFault| json!({ "store": location, "cause": cause, "objects": objects.iter().copied().collect::<std::collections::BTreeMap<_, _>>() });
    let loss = |Loss { snapshot, paths, count, .. }: &Loss| {
        let paths: Vec<_> = paths.iter().map(|path| output::with_name(json!({}), "path", path)).collect();
        json!({ "snapshot": snapshot.to_string(), "count": count, "paths": paths })
    };
    json!({
        "snapshots": report.snapshots, "packs": report.packs, "packs_read": report.packs_read, "leftovers": report.leftovers,
        "faults": report.faults.iter().map(fault).collect::<Vec<_>>(), "findings": report.findings,
        "out_of_reach": report.out_of_reach.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "losses": report.losses.iter().map(loss).collect::<Vec<_>>(),
    })
}

/// One line for each thing that is wrong.
pub fn report_lines(report: &CheckReport) -> Vec<String> {
    let fault = |fault: &StoreFault| {
        let objects: Vec<_> = fault.objects.iter().map(|(folder, count)| format!("{count} in {folder}/")).collect();
        let what = fault.cause.clone().unwrap_or_else(|| format!("missing or damaged objects: {}", objects.join(", ")));
        format!("store {}: {what}", escape(&fault.location))
    };
    let mut lines: Vec<_> = report.faults.iter().map(fault).chain(report.findings.iter().cloned()).collect();
    lines.extend(report.out_of_reach.iter().map(|id| format!("snapshot {} is out of reach", id.short())));
    for loss in &report.losses {
        lines.push(format!("snapshot {} has lost {}:", loss.snapshot.short(), count(loss.count, "path")));
        lines.extend(loss.paths.iter().map(|path| format!("  {}", escape(path))));
    }
    lines
}

/// For a report whose status is `Failed`.
pub fn loss_advice(report: &CheckReport) -> &'static str {
    if report.losses.is_empty() {
        return "Bring back each store that is away, or check its permissions, before you replace any.";
    }
    "Data is lost. After `strew repair`, a backup stores again whatever the sources still hold; \
     `strew restore` brings back all the rest, and `strew forget` gives a snapshot up."
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<Status> {
    let session = Session::new(global)?;
    let report = session.open(Access::Mend)?.check(args.read_data.unwrap_or(ReadData::None))?;
    session.progress.clear();
    let print = || {
        if global.json {
            return output::json(&report_json(&report));
        }
        report_lines(&report).iter().try_for_each(output::line)?;
        if report.leftovers > 0 {
            session.summary(format_args!(
                "Unfinished runs left {} that no snapshot needs; `strew prune` clears such.",
                count(report.leftovers, "object")
            ))?;
        }
        let verdict = match status_of(&report) {
            Status::Done => "No fault found.",
            Status::Degraded => {
                "Nothing is lost. Run `strew repair`; a store that is gone needs `strew store replace`."
            }
            _ => loss_advice(&report),
        };
        session.summary(format_args!(
            "Checked {} and {}, of which {} read. {verdict}",
            count(report.snapshots, "snapshot"),
            count(report.packs, "pack"),
            report.packs_read
        ))
    };
    // A closed pipe must not hide the verdict.
    let _ = print();
    Ok(status_of(&report))
}
