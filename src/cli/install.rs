//! `haldane upgrade-crds` and `haldane completions`

use clap::CommandFactory;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Api, Patch, PatchParams};

use super::{Cli, Connection, Error, Exit, screen};
use crate::{cluster, raw};

/// The field manager for the CRDs. Helm installed them, and would see any other manager's fields as a conflict on the
/// next install.
const MANAGER: &str = "helm";

/// Applies this build's CRDs to the cluster.
pub async fn upgrade_crds(connection: &Connection) -> Result<Exit, Error> {
    let (crds, params) =
        (raw::api_of(&Api::<CustomResourceDefinition>::all(connection.client().await?)), PatchParams::apply(MANAGER));
    for crd in haldane_api::crds::definitions() {
        let name = crd["metadata"]["name"].as_str().unwrap_or_default();
        cluster::call(crds.patch(name, &params.clone().force(), &Patch::Apply(&crd))).await?;
        screen::print(&format!("{name} is up to date"));
    }
    Ok(Exit::Passed)
}

/// Prints the completion script for a shell.
pub fn completions(shell: clap_complete::Shell) -> Result<Exit, Error> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "haldane", &mut script);
    screen::print(String::from_utf8_lossy(&script).trim_end());
    Ok(Exit::Passed)
}
