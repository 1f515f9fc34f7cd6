//! Fills `{{ secrets.NAME/KEY }}` into a request as it is sent, so that no plan or record holds the value.

use std::collections::BTreeMap;

use super::Runner;
use crate::analysis::{Call, Request, render, secret_name};
use crate::api::Scalar;

/// By variable. Those that cannot be had here are left out.
pub struct Revealed(BTreeMap<String, String>);

impl Runner {
    pub(super) async fn reveal(&self, request: &Request) -> Result<Revealed, String> {
        let mut values = BTreeMap::new();
        let Some((source, connection)) = request.gate.source().and_then(|source| Some((source, source.connection()?)))
        else {
            return Ok(Revealed(values));
        };
        let written = connection.headers.values().chain(connection.credentials.values()).map(|value| value.0.as_str());
        let variables: Vec<String> = written
            .chain(source.templates())
            .filter(|text| text.contains("secrets."))
            .flat_map(render::variables)
            .collect();
        for variable in variables {
            let Some((name, key)) = secret_name(&variable) else { continue };
            if let Some(secret) = self.secret(request, name).await? {
                let value = secret.text(key).ok_or(format!("the Secret {name} has no key {key}: add it"))?;
                values.insert(variable, value);
            }
        }
        Ok(Revealed(values))
    }
}

impl Revealed {
    fn fill(&self, renderer: render::Renderer, text: &str) -> Result<String, String> {
        let names = render::variables(text);
        if let Some(absent) = names.iter().find(|name| !self.0.contains_key(*name)) {
            let file = absent.trim_start_matches("secrets.");
            return Err(format!(
                "it needs a Secret: give --secrets DIR with the file DIR/{file}, or give the argument"
            ));
        }
        // A renderer's own words would quote the value.
        renderer(text, &|name| Ok(self.0.get(name).cloned()))
            .map_err(|_| "a secret is not a plain word: put its variable inside double quotes".into())
    }

    pub fn fill_all(&self, texts: &BTreeMap<String, Scalar>) -> Result<Vec<(String, String)>, String> {
        texts.iter().map(|(name, text)| Ok((name.clone(), self.fill(render::text, &text.0)?))).collect()
    }

    pub fn fill_call(&self, Call { url, body }: &Call) -> Result<Call, String> {
        let (start, rest) = render::split_origin(url);
        let url = self.fill(render::text, start)? + &self.fill(render::url, rest)?;
        Ok(Call { url, body: body.as_deref().map(|body| self.fill(render::query, body)).transpose()? })
    }

    pub fn into_values(self) -> impl Iterator<Item = String> {
        self.0.into_values()
    }
}
