//! The flaws of checks, which the API server would otherwise find only in a release.

use k8s_openapi::api::batch::v1::JobSpec;

use super::{Flaw, Rule};
use haldane_api::{Argument, CheckSpec, TemplateSpec};
use haldane_core::plan::{checks, documents};
use haldane_providers::{Arg, Fields};

/// Plans a template's checks, with a duration standing in for each argument that has no default.
pub fn in_template(template: &TemplateSpec) -> Vec<Flaw> {
    let value = |arg: &Argument| {
        (arg.name.clone(), Arg { value: arg.default.clone().unwrap_or("1m".into()).0, is_given: false })
    };
    let args = template.args.iter().map(value).collect();
    let fault = checks::build(&template.checks, &Fields { args: &args, ..Fields::plain("spec".into()) }, true).err();
    fault
        .map(|fault| (Rule::Invalid, fault.field, fault.cure))
        .into_iter()
        .chain(stray_fields(&template.checks))
        .collect()
}

/// The fields that a JobSpec does not have. They are only warnings, since a newer Kubernetes may.
pub fn stray_fields(checks: &[CheckSpec]) -> Vec<Flaw> {
    let cure =
        "a JobSpec has no such field, so unless your Kubernetes is newer it refuses the Job: correct or remove it";
    let strays = |(index, check): (usize, &CheckSpec)| {
        documents::unknown_fields::<JobSpec>(&check.job, &format!("spec.checks[{index}].job"))
    };
    checks.iter().enumerate().flat_map(strays).map(|field| (Rule::StrayField, field, cure.into())).collect()
}
