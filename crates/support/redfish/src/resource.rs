//! A Redfish document. BMCs disagree on types and on what may be null, so whatever is not as
//! expected counts as absent.

use serde_json::Value;

use crate::Peer;

const MAX_TEXT_LEN: usize = 512;

#[derive(Default)]
pub(crate) struct Resource {
    /// Where it was read, after redirects.
    pub path: String,
    pub etag: Option<String>,
    pub body: Value,
    pub peer: Option<Peer>,
}

impl Resource {
    pub(crate) fn has(&self, pointer: &str) -> bool {
        self.body.pointer(pointer).is_some()
    }

    pub(crate) fn text(&self, pointer: &str) -> Option<&str> {
        text(self.body.pointer(pointer)?)
    }

    pub(crate) fn flag(&self, pointer: &str) -> Option<bool> {
        self.body.pointer(pointer)?.as_bool()
    }

    /// BMCs write zero for what they do not know.
    pub(crate) fn amount(&self, pointer: &str) -> Option<f64> {
        self.body.pointer(pointer)?.as_f64().filter(|&amount| amount > 0.0)
    }

    pub(crate) fn items(&self, pointer: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.body.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
    }

    pub(crate) fn texts(&self, pointer: &str) -> Vec<&str> {
        self.items(pointer).filter_map(text).collect()
    }

    pub(crate) fn link(&self, pointer: &str) -> Option<&str> {
        link(self.body.pointer(pointer)?)
    }

    pub(crate) fn links(&self, pointer: &str) -> Vec<String> {
        self.items(pointer).filter_map(link).map(Into::into).collect()
    }

    /// Where the action `name`, such as `ComputerSystem.Reset`, is posted.
    pub(crate) fn action(&self, name: &str) -> Option<&str> {
        self.text(&format!("/Actions/#{name}/target"))
    }

    pub(crate) fn is_system(&self) -> bool {
        match self.text("/@odata.type") {
            Some(kind) => kind.starts_with("#ComputerSystem."),
            None => self.has("/Boot"),
        }
    }

    pub(crate) fn own_path(&self) -> String {
        self.link("").filter(|path| path.starts_with('/')).unwrap_or(&self.path).into()
    }
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().map(str::trim).filter(|text| (1..=MAX_TEXT_LEN).contains(&text.len()))
}

fn link(value: &Value) -> Option<&str> {
    text(value.get("@odata.id")?)
}
