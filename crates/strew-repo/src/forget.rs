//! Forget: decide which snapshots no longer count, and write their marker. Prune frees their space.

use std::collections::{BTreeMap, BTreeSet};

use jiff::tz::TimeZone;
use strew_store::Stem;

use crate::format::records::{Kind, Marker, Notice, SnapshotRecord};
use crate::records::Records;
use crate::snapshots::{by_prefix, require_long};
use crate::{Error, Policy, Repository, Snapshot, SnapshotFilter, Timestamp};

/// One snapshot's fate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verdict {
    pub snapshot: Snapshot,
    /// Why it stays. Without a reason it is retired.
    pub reasons: Vec<String>,
}

/// The snapshots of one host, list of sources and key, newest first.
pub type Group = Vec<Verdict>;

/// Why a snapshot must not push out another, if there is a reason.
type Doubt = Option<&'static str>;

const FUTURE: &str = "dated in the future";

fn judge(policy: &Policy, snapshots: Vec<(Snapshot, Doubt)>, zone: &TimeZone) -> Result<Group, Error> {
    let reasons_among = |counts: fn(Doubt) -> bool| {
        let (places, chosen): (Vec<usize>, Vec<_>) = snapshots
            .iter()
            .enumerate()
            .filter(|(_, (_, doubt))| counts(*doubt))
            .map(|(at, (snapshot, _))| (at, snapshot))
            .unzip();
        places
            .into_iter()
            .zip(policy.reasons(&chosen, zone))
            .filter(|(_, reasons)| !reasons.is_empty())
            .collect::<BTreeMap<_, _>>()
    };
    let mut by_quota = reasons_among(|doubt| doubt.is_none());
    // A doubtful snapshot fills no quota, and is still kept if it would have earned a place.
    let mut if_all_counted = reasons_among(|doubt| doubt != Some(FUTURE));
    if by_quota.is_empty() && if_all_counted.is_empty() && snapshots.iter().any(|(_, doubt)| doubt.is_none()) {
        let Snapshot { id, .. } = snapshots[0].0;
        let paths: Vec<_> = snapshots[0].0.paths().iter().map(ToString::to_string).collect();
        return Err(Error::Refused(format!(
            "this policy would remove every snapshot of {} on {}, up to {}; add --keep-last 1, narrow it with --host, --path or --tag, or forget them by id",
            paths.join(", "),
            snapshots[0].0.host(),
            id.stem.short()
        )));
    }
    let newest_in_quota = by_quota.keys().next().copied().unwrap_or(usize::MAX);
    let last_complete = |counts: fn(Doubt) -> bool| {
        snapshots.iter().position(|(snapshot, doubt)| counts(*doubt) && !snapshot.is_incomplete())
    };
    let last_good = [last_complete(|doubt| doubt.is_none()), last_complete(|doubt| doubt != Some(FUTURE))];
    let verdict = |(at, (snapshot, doubt)): (usize, (Snapshot, Doubt))| {
        let mut reasons =
            by_quota.remove(&at).or_else(|| if_all_counted.remove(&at).filter(|_| doubt.is_some())).unwrap_or_default();
        if at < newest_in_quota && flaw!(ForgetRetiresNewerSnapshot) && doubt.is_some() {
            return Verdict { snapshot, reasons: Vec::new() };
        }
        reasons.extend(doubt.filter(|_| at < newest_in_quota || !reasons.is_empty()).map(String::from));
        if reasons.is_empty() && at < newest_in_quota {
            reasons.push("newer than all that the policy keeps".into());
        } else if reasons.is_empty() && last_good.contains(&Some(at)) {
            reasons.push("last complete snapshot".into());
        }
        Verdict { snapshot, reasons }
    };
    Ok(snapshots.into_iter().enumerate().map(verdict).collect())
}

impl Repository {
    /// Whether every member holds a copy that authenticates.
    pub(crate) fn is_on_all_stores(&self, records: &Records<SnapshotRecord>, snapshot: &Snapshot) -> bool {
        let copies = records.copies.get(&snapshot.id).map_or(&[][..], Vec::as_slice);
        self.members_without(&self.sound_replicas(Kind::Snapshot, snapshot.id, copies).0).is_empty()
    }

    /// Applies `policy` to each group of the snapshots that `filter` selects.
    pub fn forget(&self, policy: &Policy, filter: &SnapshotFilter, dry_run: bool) -> Result<Vec<Group>, Error> {
        self.require_everything()?;
        let early_notices = flaw!(ForgetListsNoticesFirst).then(|| self.records::<Notice>());
        let records = self.records::<SnapshotRecord>().complete()?;
        let retired = self.records::<Marker>().complete()?.runs();
        let cancelled = early_notices.unwrap_or_else(|| self.records()).complete()?.noticed().runs;
        // A key's removal disowns the snapshots that come after its first revocation.
        let revocations = self.fresh_revocations();
        let mut snapshots = self.live_snapshots(&records, &retired);
        snapshots.retain(|snapshot| snapshot.body.is_some() && filter.matches(snapshot));
        if policy.is_empty() && !snapshots.is_empty() {
            return Err(Error::Invalid(
                "name snapshots, or give a policy such as --keep-daily 7, here or under [forget] in the profile".into(),
            ));
        }
        let now = Timestamp::from(self.environment().now());
        let doubts = self.environment().map(self.request_width(), &snapshots, |snapshot| match () {
            () if snapshot.time().is_ahead_of(now) => Some(FUTURE),
            () if cancelled.contains(&snapshot.id()) => Some("its backup was cancelled"),
            () if !revocations.is_sure_of(&records.valid[&snapshot.id]) => Some("its key is being removed"),
            () if !flaw!(ForgetCountsPartialSnapshot) && !self.is_on_all_stores(&records, snapshot) => {
                Some("not on every store")
            }
            () => None,
        });
        self.require_everything()?;
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (snapshot, doubt) in snapshots.into_iter().zip(doubts).rev() {
            groups
                .entry((snapshot.host().to_owned(), snapshot.paths().to_vec(), snapshot.signer))
                .or_default()
                .push((snapshot, doubt));
        }
        let zone = TimeZone::system();
        let groups = groups.into_values().map(|group| judge(policy, group, &zone)).collect::<Result<Vec<_>, _>>()?;
        let doomed = groups.iter().flatten().filter(|verdict| verdict.reasons.is_empty());
        self.retire(doomed.map(|verdict| verdict.snapshot.id()).collect(), dry_run)?;
        Ok(groups)
    }

    /// Retires the snapshots whose ids start so, even those that are unreadable or have vanished.
    pub fn forget_ids(&self, prefixes: &[String], filter: &SnapshotFilter, dry_run: bool) -> Result<Vec<Stem>, Error> {
        self.require_everything()?;
        let (records, retired) = (self.records::<SnapshotRecord>(), self.records::<Marker>().runs());
        let seen = self.seen_snapshots();
        let known: BTreeSet<Stem> =
            records.copies.keys().chain(seen.keys()).map(|id| id.stem).filter(|id| !retired.contains(id)).collect();
        let find = |prefix: &String| match prefix.as_str() {
            "latest" => self.snapshot("latest", |snapshot| filter.matches(snapshot)).map(|snapshot| snapshot.id()),
            prefix => by_prefix("snapshot", known.iter().copied(), require_long(prefix)?),
        };
        let runs: Vec<_> = prefixes.iter().map(find).collect::<Result<BTreeSet<_>, _>>()?.into_iter().collect();
        let is_left_out = |it: &Snapshot| runs.contains(&it.id()) && it.body.is_some() && !filter.matches(it);
        if let Some(snapshot) = self.live_snapshots(&records, &retired).into_iter().find(is_left_out) {
            let id = snapshot.id().short();
            return Err(Error::Invalid(format!("snapshot {id} does not fit --host, --path and --tag")));
        }
        self.retire(runs.clone(), dry_run).map(|()| runs)
    }

    fn retire(&self, runs: Vec<Stem>, dry_run: bool) -> Result<(), Error> {
        if !dry_run && !runs.is_empty() {
            self.require_same_generation()?;
            self.decree(&Marker { runs })?;
            // A store that joined meanwhile may have got the snapshots without the marker.
            self.require_same_generation()?;
        }
        Ok(())
    }
}
