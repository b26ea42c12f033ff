//! Boots from one NIC or one disk of several.

use http::Method;
use serde_json::{Value, json};

use super::{Bmc, BootSource};
use crate::{Error, Result};

impl Bmc<'_> {
    /// Makes the next boot, or with `always` every boot, start from one NIC for [`BootSource::Pxe`], or from one disk for
    /// [`BootSource::Hdd`]. `index` counts from 0.
    ///
    /// It takes the first option of the firmware's boot order that is for that part.
    pub async fn boot_from(&self, source: BootSource, index: usize, always: bool) -> Result<()> {
        let (kind, collection) = match source {
            BootSource::Pxe => ("NIC", "/EthernetInterfaces"),
            BootSource::Hdd => ("disk", "/Storage/1/Drives"),
            _ => {
                return Err(Error::Option(format!(
                    "only Pxe and Hdd can name one part, and {source:?} cannot"
                )));
            }
        };
        let part = self.below_system(&format!("{collection}/{}", index.saturating_add(1)));
        let system: Value = self.read("").await?;
        for reference in
            system["Boot"]["BootOrder"].as_array().into_iter().flatten().filter_map(Value::as_str)
        {
            let path = self.below_system(&format!("/BootOptions/{reference}"));
            let option = self.request(Method::GET, &path, None).await?;
            if option["Alias"] == json!(source) && option["RelatedItem"][0]["@odata.id"] == part {
                let boot = json!({
                    "BootSourceOverrideTarget": "UefiBootNext",
                    "BootSourceOverrideEnabled": if always { "Continuous" } else { "Once" },
                    "BootNext": reference,
                });
                return self.change_boot(boot).await;
            }
        }
        Err(Error::Bmc(format!("the boot order has no option for {kind} {index}; they count from 0")))
    }
}
