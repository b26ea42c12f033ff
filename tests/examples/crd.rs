//! Prints the definition of the `Claim` resource, for `hack/manifests`.

fn main() -> anyhow::Result<()> {
    print!("{}", serde_saphyr::to_string(&playpen_api::claim::definition())?);
    Ok(())
}
