//! Prints the definition of the resource that it is given, `claims` or `pools`, for `hack/manifests`.

use kube::CustomResourceExt;

fn main() -> anyhow::Result<()> {
    let definition = match std::env::args().nth(1).as_deref() {
        Some("claims") => playpen_api::claim::definition(),
        Some("pools") => playpen_api::pool::Pool::crd(),
        _ => anyhow::bail!("give claims or pools"),
    };
    print!("{}", serde_saphyr::to_string(&definition)?);
    Ok(())
}
