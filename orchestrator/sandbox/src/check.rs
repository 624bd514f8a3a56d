//! What this machine can enforce.

/// Lowers the Landlock level in use, to try the behaviour of older kernels. Zero means no Landlock.
const ABI_CAP_VARIABLE: &str = "DROVER_LANDLOCK_ABI";

/// Probes each layer of the sandbox. Quick, and changes nothing.
pub fn check() -> Report {
    Report { layers: crate::os::layers() }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub layers: Vec<Layer>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layer {
    pub name: &'static str,
    pub available: bool,
    /// Whether code tools are off without it.
    pub required: bool,
    pub detail: String,
    pub remedy: Option<String>,
}

impl Report {
    /// Why code cannot be confined here, with the remedy. `None` if it can.
    pub fn problem(&self) -> Option<String> {
        let layer = self.layers.iter().find(|layer| layer.required && !layer.available)?;
        let remedy = layer.remedy.as_ref().map(|remedy| format!("; {remedy}")).unwrap_or_default();
        Some(format!("{} is {}{remedy}", layer.name, layer.detail))
    }
}

impl Layer {
    pub(crate) fn present(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, available: true, required: true, detail: detail.into(), remedy: None }
    }

    pub(crate) fn missing(name: &'static str, detail: impl Into<String>, remedy: &str) -> Self {
        Self { available: false, remedy: Some(remedy.into()), ..Self::present(name, detail) }
    }
}

pub(crate) fn max_landlock_abi() -> Option<i32> {
    std::env::var(ABI_CAP_VARIABLE).ok()?.parse().ok()
}
