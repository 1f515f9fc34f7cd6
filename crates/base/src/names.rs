//! The names and labels of what haldane makes.

use sha2::{Digest, Sha256};

/// The field manager that haldane writes as.
pub const MANAGER: &str = "haldane";
/// The finalizer that keeps a Canary until its pods are handed back.
pub const FINALIZER: &str = "haldane.dev/hand-back";
/// The label that names the Canary that an object belongs to.
pub const CANARY_LABEL: &str = "haldane.dev/canary";
/// The label that holds the number of an object's revision.
pub const REVISION_LABEL: &str = "haldane.dev/revision";
/// Kubernetes' label that tells the pods of a Deployment's ReplicaSets apart.
pub const POD_TEMPLATE_HASH_LABEL: &str = "pod-template-hash";
/// On stable's stored template, while it runs in place. It outlasts a lost status.
pub const STABLE_LABEL: &str = "haldane.dev/stable";
/// Kubernetes' label that names the ControllerRevision of a StatefulSet's pod.
pub const CONTROLLER_REVISION_LABEL: &str = "controller-revision-hash";
/// Knative's label that names a pod's Revision.
pub const KNATIVE_REVISION_LABEL: &str = "serving.knative.dev/revision";
/// Knative's label that names the Service of a Revision or a pod.
pub const KNATIVE_SERVICE_LABEL: &str = "serving.knative.dev/service";
/// On an archived revision: what its StatefulSet or Knative calls it.
pub const REVISION_NAME_ANNOTATION: &str = "haldane.dev/revision-name";
/// On an archived revision: the hash of its version.
pub const HASH_ANNOTATION: &str = "haldane.dev/template-hash";
/// The label that lets haldane read a Secret as credentials.
pub const CREDENTIALS_LABEL: &str = "haldane.dev/credentials";
/// Holds the label that `revisionLabel` changed, as it was: `KEY=VALUE`, or `KEY` if it had none.
pub const RELABEL_ANNOTATION: &str = "haldane.dev/revision-label";
/// On a revision: its Canary's budget of pods, which outlasts a lost status.
pub const BUDGET_ANNOTATION: &str = "haldane.dev/budget";
/// On a revision: which labels and annotations it has from its target, as JSON.
pub const METADATA_ANNOTATION: &str = "haldane.dev/metadata";
/// On a revision that has not been promoted, or was rolled back: the number of the stable one.
pub const UNPROVEN_ANNOTATION: &str = "haldane.dev/unproven";
/// On a Deployment whose template a mutating webhook has changed in one of our writes: `NEW=OLD`, the hashes of the two.
pub const ADMITTED_ANNOTATION: &str = "haldane.dev/admitted";
/// On a user's ConfigMap or Secret: `true` or `false`, in place of the rule.
pub const VERSIONED_ANNOTATION: &str = "haldane.dev/versioned";
/// On a revision: the digest of its config.
pub const CONFIG_ANNOTATION: &str = "haldane.dev/config";
/// On a revision: its copies of ConfigMaps and Secrets.
pub const COPIES_ANNOTATION: &str = "haldane.dev/copies";
/// On a Deployment that got its pods back with stable's copies of their config.
pub const HANDED_BACK_ANNOTATION: &str = "haldane.dev/handed-back";
/// On a clone: the digest of what it was made from.
pub const SOURCE_ANNOTATION: &str = "haldane.dev/source";
/// On `<service>-stable` and `<service>-canary`: the routing that they were made for, as JSON.
pub const ROUTING_ANNOTATION: &str = "haldane.dev/routing";
/// On a check's Job, its pods and its Services, and on a preview pod: the Canary's name. They lack [`CANARY_LABEL`], since they are no side's.
pub const CHECK_LABEL: &str = "haldane.dev/check-of";
/// On a check's Job: the moment at which it runs.
pub const WHEN_LABEL: &str = "haldane.dev/when";
/// On a check's pods: the name of their Job.
pub const JOB_LABEL: &str = "haldane.dev/job";
/// On a preview pod: the name of its Service. It is also the readiness gate that nobody sets.
pub const PREVIEW_LABEL: &str = "haldane.dev/preview";
/// What ends the name of a preview pod's Service and ReplicaSet.
pub const PREVIEW_SUFFIX: &str = "-preview";
/// The selector of the decoy, which no pod has.
pub const PARKED_LABEL: &str = "haldane.dev/parked";
/// What comes before a Fleet's name in the names of its AnalysisRuns.
pub const FLEET_PREFIX: &str = "fleet.";
/// What follows a Canary's name in that of the Deployment that a parked autoscaler points at.
pub const DECOY_SUFFIX: &str = "-parked";

/// Kubernetes cuts a pod's name here, before it adds five random characters.
const POD_PREFIX: usize = 58;
/// What a Deployment adds to its name in that prefix: a hash of up to 10 characters, between dashes.
const POD_INFIX: usize = 12;
/// The characters of a ReplicaSet's hash and of a pod's random end. Having no vowels, they spell few words.
const GENERATED: &str = "[b-df-hj-np-tv-xz24-9]";
/// Leaves room for `-v` and six digits.
const STEM: usize = POD_PREFIX - POD_INFIX - 8;

/// The longest name of a Deployment whose pods' names still have five characters of their ReplicaSet's hash.
pub const LONGEST_IN_PLACE: usize = POD_PREFIX - 6;

/// The first 16 hex digits of the SHA-256 of the bytes.
pub fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}

/// What the names of a target's revisions start with.
pub fn workload_prefix(target: &str) -> String {
    if target.len() <= STEM {
        return format!("{target}-v");
    }
    let head: String = target.chars().take(STEM - 7).collect();
    format!("{}-{:.6}-v", head.trim_end_matches(['-', '.']), digest(target.as_bytes()))
}

/// The name of a revision's Deployment, such as `web-v7`.
pub fn workload(target: &str, revision: u32) -> String {
    format!("{}{revision}", workload_prefix(target))
}

/// The name of a Deployment's ReplicaSet.
pub fn replica_set(deployment: &str, pod_template_hash: &str) -> String {
    format!("{deployment}-{pod_template_hash}")
}

/// A `pod-template-hash` for these bytes, in the characters that Kubernetes uses for its own.
pub fn pod_template_hash(bytes: &[u8]) -> String {
    const CHARACTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    Sha256::digest(bytes)
        .iter()
        .take(10)
        .map(|byte| char::from(CHARACTERS[usize::from(*byte) % CHARACTERS.len()]))
        .collect()
}

/// A regular expression for the pods of this ReplicaSet and of no other.
pub fn replica_set_pods_pattern(replica_set: &str) -> String {
    let head = format!("{replica_set}-").chars().take(POD_PREFIX).collect::<String>().replace('.', "[.]");
    format!("{head}{GENERATED}{{5}}")
}

/// A regular expression for these pods of a StatefulSet, or with `None` for all of them.
pub fn ordinals_pattern(stateful_set: &str, ordinals: Option<&[u32]>) -> String {
    let listed = ordinals.map(|ordinals| Vec::from_iter(ordinals.iter().map(u32::to_string)).join("|"));
    format!("{}-({})", stateful_set.replace('.', "[.]"), listed.as_deref().unwrap_or("[0-9]+"))
}

/// The name of a revision's AnalysisRun.
pub fn run(canary: &str, revision: u32) -> String {
    format!("{canary}-v{revision}")
}

/// The name of a revision's copy of a ConfigMap or a Secret.
pub fn copy(canary: &str, source: &str, revision: u32) -> String {
    let stem = format!("{canary}-{source}");
    match stem.get(..230).filter(|_| stem.len() > 240) {
        Some(head) => format!("{}-{:.6}-v{revision}", head.trim_end_matches(['-', '.']), digest(stem.as_bytes())),
        None => format!("{stem}-v{revision}"),
    }
}

/// The name of a copy whose usual name is, or could be, another's: `a-b` with `c` spells what `a` with `b-c` does.
pub fn distinct_copy(canary: &str, source: &str, revision: u32) -> String {
    copy(canary, &format!("{source}-{:.6}", digest(format!("{canary}/{source}").as_bytes())), revision)
}

/// At most `most` characters of a text, as a part of a Service's name.
fn dns_part(text: &str, most: usize) -> String {
    let plain = text.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' });
    String::from_iter(plain.skip_while(|c| !c.is_ascii_lowercase()).take(most)).trim_end_matches('-').into()
}

/// What the names of all that is made for a revision's checks start with.
fn check_prefix(canary: &str, revision: u32) -> String {
    match dns_part(canary, 22) {
        plain if plain == canary => run(canary, revision),
        cut => format!("{}c{:.6}-v{revision}", cut + "-", digest(canary.as_bytes())).trim_start_matches('-').into(),
    }
}

/// The Service that leads checks to the canary's own pods.
pub fn check_service(canary: &str, revision: u32) -> String {
    format!("{}-check", check_prefix(canary, revision))
}

/// The Service and the ReplicaSet of the pod that is checked before any traffic.
pub fn preview(canary: &str, revision: u32) -> String {
    format!("{}{PREVIEW_SUFFIX}", check_prefix(canary, revision))
}

/// The name of one Job of a check. `seed` tells it from every other, such as those of a Canary that had this name before.
pub fn check_job(canary: &str, revision: u32, check: &str, seed: &str) -> String {
    let (prefix, own_name) = (check_prefix(canary, revision), check.rsplit('/').next().unwrap_or(check));
    let part = dns_part(own_name, 50_usize.saturating_sub(prefix.len()));
    // The `0` is in no ReplicaSet's hash, so no pattern for a side's pods matches those of a Job.
    format!("{prefix}-{part}-0{:.7}", digest(format!("{check} {seed}").as_bytes()))
}

/// The Deployment that a parked autoscaler points at.
pub fn decoy(canary: &str) -> String {
    format!("{canary}{DECOY_SUFFIX}")
}

/// Splits `web-v7` into `web` and 7.
pub fn split_revision(name: &str) -> Option<(&str, u32)> {
    let (stem, digits) = name.rsplit_once("-v")?;
    let number: u32 = digits.parse().ok()?;
    (number > 0 && number.to_string() == digits).then_some((stem, number))
}

/// The Deployment that a workload is a revision of, or the workload itself.
pub fn target_of(workload: &str) -> &str {
    split_revision(workload).map_or(workload, |(stem, _)| stem)
}

/// Whether it could name a Kubernetes object, and so is safe in a URL, a path or a query.
pub fn is_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
    text.len() <= 253 && text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(is_allowed)
}

/// A regular expression for the pods of a Deployment and of all its revisions.
pub fn family_pattern(target: &str) -> String {
    format!("{}|{}[0-9]+-{}", pods_pattern(target), workload_prefix(target).replace('.', "[.]"), hash_and_end())
}

/// A hash is a 32-bit number's digits in other characters, so one in 400,000 has under five.
fn hash_and_end() -> String {
    format!("{GENERATED}{{5,10}}-{GENERATED}{{5}}")
}

/// A regular expression for the pods of this Deployment and of no other.
pub fn pods_pattern(workload: &str) -> String {
    let head = format!("{workload}-").chars().take(POD_PREFIX).collect::<String>().replace('.', "[.]");
    let may_be_cut = workload.len() + POD_INFIX > POD_PREFIX;
    if may_be_cut { format!("{head}{GENERATED}*-?{GENERATED}{{5}}") } else { head + &hash_and_end() }
}

/// A pattern for a workload's pods, less one of them. RE2 cannot negate, so it lists the ways in which the five random
/// characters that end a name can differ from this pod's. A list of ordinals loses this pod's. Any other pattern is returned as it is.
pub fn pods_pattern_without(pattern: &str, pod: &str) -> String {
    if let Some((head, ordinals)) = pattern.strip_suffix(')').and_then(|rest| rest.rsplit_once("-(")) {
        let others = ordinals.split('|').filter(|ordinal| pod.rsplit('-').next() != Some(ordinal));
        return format!("{head}-({})", Vec::from_iter(others).join("|"));
    }
    let end = pod.get(pod.len().saturating_sub(5)..).filter(|end| end.bytes().all(|c| c.is_ascii_alphanumeric()));
    let Some((head, end)) = pattern.strip_suffix(&format!("{GENERATED}{{5}}")).zip(end.filter(|end| end.len() == 5))
    else {
        return pattern.into();
    };
    let differs_at = |(at, own): (usize, char)| format!("{}[^{own}-]{GENERATED}{{{}}}", &end[..at], 4 - at);
    format!("{head}({})", Vec::from_iter(end.char_indices().map(differs_at)).join("|"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_without_a_pod_selects_all_its_siblings() {
        for (pattern, prefix) in
            [(pods_pattern("web"), "web-5d8f7c9b64-"), (replica_set_pods_pattern("web-5d"), "web-5d-")]
        {
            let without = pods_pattern_without(&pattern, &format!("{prefix}x7k2p"));
            let regex = regex::Regex::new(&format!("^(?:{without})$")).unwrap();
            let ends = ["x7k2p", "b7k2p", "x8k2p", "x7b2p", "x7k4p", "x7k2q", "bcdfg", "x7k2", "x7k2pp", "x7-2p"];
            let selected = Vec::from_iter(ends.into_iter().filter(|end| regex.is_match(&format!("{prefix}{end}"))));
            assert_eq!(selected, ends[1..7], "{without}");
        }
        assert_eq!(pods_pattern_without("web-.*", "web-x7k2p"), "web-.*");
        assert_eq!(pods_pattern_without(&pods_pattern("web"), "é"), pods_pattern("web"));
    }

    fn selects(workload: &str, pod: &str) -> bool {
        regex::Regex::new(&format!("^(?:{})$", pods_pattern(workload))).unwrap().is_match(pod)
    }

    fn pod_of(workload: &str) -> String {
        format!("{:.58}x7k2p", format!("{workload}-5d8f7c9b64-"))
    }

    #[test]
    fn a_pattern_selects_one_deployments_pods() {
        assert!(selects("web-v1", &pod_of("web-v1")));
        for other in ["web-v10", "web", "web-v1-api", "my-web-v1"] {
            assert!(!selects("web-v1", &pod_of(other)), "{other}");
        }
        for other in
            ["web-redis-0", "web-db-0", "web-db-x7k2p", "web-migrate-x7k2p", "web-28374650-0", "web-http-proxy"]
        {
            assert!(!selects("web", other), "{other}");
        }
        assert!(!selects("a.b", &pod_of("axb")));
        for length in 40..70 {
            let name = "w".repeat(length);
            assert!(selects(&name, &pod_of(&name)), "{length}");
        }
    }

    #[test]
    fn long_names_still_tell_revisions_and_targets_apart() {
        let long = "payments-reconciliation-worker-europe-west-primary";
        assert_eq!(workload("web", 7), "web-v7");
        assert_eq!(workload(long, 1), "payments-reconciliation-worker-760dac-v1");
        assert_ne!(workload(long, 1), workload(&format!("{long}2"), 1));
        assert!(!selects(&workload(long, 99_999), &pod_of(&workload(long, 999_990))));
    }

    #[test]
    fn copies_that_would_share_a_name_can_be_told_apart() {
        assert_eq!(copy("a-b", "c", 1), copy("a", "b-c", 1));
        assert_ne!(distinct_copy("a-b", "c", 1), distinct_copy("a", "b-c", 1));
        assert!(is_name(&distinct_copy("web", &"c".repeat(253), 999_999)));
    }

    #[test]
    fn what_is_made_for_checks_has_a_name_that_a_service_could_have_and_no_sides_pods() {
        let is_label = regex::Regex::new("^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$").unwrap();
        assert_eq!((check_service("web", 7), preview("web", 7)), ("web-v7-check".into(), "web-v7-preview".into()));
        for canary in ["web", "3d.shop", "42", &"w".repeat(63)] {
            for check in ["smoke", "floor/E2E_tests", "9", &"c".repeat(127)] {
                let job = check_job(canary, u32::MAX, check, "");
                assert!(is_label.is_match(&job) && is_label.is_match(&preview(canary, u32::MAX)), "{job}");
                assert!(!selects(&run(canary, u32::MAX), &format!("{job}-x7k2p")));
            }
        }
        assert_ne!(preview("a.b", 1), preview("a-b", 1));
    }

    #[test]
    fn only_a_plain_number_is_a_revision() {
        assert_eq!(split_revision("my-vault-v12"), Some(("my-vault", 12)));
        for name in ["web", "web-v", "web-v01", "web-v0", "web-v+1", "web-v1x"] {
            assert_eq!(split_revision(name), None, "{name}");
        }
    }
}
