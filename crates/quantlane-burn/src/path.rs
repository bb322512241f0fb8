//! Where a visitor or a mapper is in a module.

/// The name of each module on the way, and the type of the one that holds it.
#[derive(Default)]
pub(crate) struct Path(Vec<(String, String)>);

impl Path {
    pub(crate) fn enter(&mut self, name: &str, container: &str) {
        self.0.push((name.to_owned(), container.to_owned()));
    }

    pub(crate) fn exit(&mut self) {
        self.0.pop();
    }

    /// As PyTorch and candle would call it, so that a file loads in both.
    pub(crate) fn name(&self) -> String {
        let parts = self
            .0
            .iter()
            .filter(|(_, container)| !container.starts_with("Enum:"));
        let parts = parts.map(|(name, container)| match name.as_str() {
            "gamma" if container.ends_with("Norm") => "weight",
            "beta" if container.ends_with("Norm") => "bias",
            name => name,
        });
        Vec::from_iter(parts).join(".")
    }

    /// Whether it ends in the field `name` of a `container`.
    pub(crate) fn is_field(&self, name: &str, container: &str) -> bool {
        self.0
            .last()
            .is_some_and(|last| last.0 == name && last.1 == container)
    }
}
