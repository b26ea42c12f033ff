//! The DMTF schemas that the service follows, and the document that tells OData clients of them.

pub(crate) const HOME: &str = "http://redfish.dmtf.org/schemas/v1";

/// Each type of resource, its version, and whether it has a collection.
const KINDS: &[(&str, &str, bool)] = &[
    ("AccountService", "v1_5_0", false),
    ("AttributeRegistry", "v1_3_6", false),
    ("Bios", "v1_2_0", false),
    ("BootOption", "v1_0_4", true),
    ("Certificate", "v1_5_0", true),
    ("Chassis", "v1_15_0", true),
    ("ComputerSystem", "v1_14_0", true),
    ("Drive", "v1_11_0", false),
    ("EnvironmentMetrics", "v1_0_0", false),
    ("EthernetInterface", "v1_6_0", true),
    ("Event", "v1_5_0", false),
    ("EventDestination", "v1_9_0", true),
    ("EventService", "v1_5_0", false),
    ("Fan", "v1_0_0", true),
    ("LogEntry", "v1_9_0", true),
    ("LogService", "v1_2_0", true),
    ("Manager", "v1_9_0", true),
    ("ManagerAccount", "v1_7_0", true),
    ("ManagerNetworkProtocol", "v1_5_0", false),
    ("Memory", "v1_11_0", true),
    ("Message", "v1_1_2", false),
    ("MessageRegistryFile", "v1_1_3", true),
    ("Power", "v1_6_0", false),
    ("PowerSubsystem", "v1_0_0", false),
    ("PowerSupply", "v1_0_0", true),
    ("PowerSupplyMetrics", "v1_0_0", false),
    ("Processor", "v1_10_0", true),
    ("Role", "v1_2_4", true),
    ("SecureBoot", "v1_1_0", false),
    ("Sensor", "v1_2_0", true),
    ("ServiceRoot", "v1_5_0", false),
    ("Session", "v1_1_0", true),
    ("SessionService", "v1_1_8", false),
    ("Settings", "v1_3_5", false),
    ("SimpleStorage", "v1_3_0", true),
    ("SoftwareInventory", "v1_3_0", true),
    ("Storage", "v1_9_0", true),
    ("StorageController", "v1_0_0", true),
    ("Task", "v1_4_3", true),
    ("TaskService", "v1_1_4", false),
    ("Thermal", "v1_6_0", false),
    ("ThermalMetrics", "v1_0_0", false),
    ("ThermalSubsystem", "v1_0_0", false),
    ("UpdateService", "v1_8_0", false),
    ("VirtualMedia", "v1_4_0", true),
    ("Volume", "v1_5_0", true),
];

/// A collection's has no version.
pub(crate) fn namespace(kind: &str) -> String {
    let version = KINDS.iter().find(|(name, ..)| *name == kind);
    version.map_or(kind.into(), |(_, version, _)| format!("{kind}.{version}"))
}

pub(crate) fn metadata() -> String {
    let reference = |schema: &str, includes: String| {
        format!("  <edmx:Reference Uri=\"{HOME}/{schema}_v1.xml\">{includes}</edmx:Reference>\n")
    };
    let include = |namespace: &str| format!(r#"<edmx:Include Namespace="{namespace}"/>"#);
    let mut references = reference(
        "RedfishExtensions",
        r#"<edmx:Include Namespace="RedfishExtensions.v1_0_0" Alias="Redfish"/>"#.into(),
    );
    for &(kind, _, has_collection) in KINDS {
        references += &reference(kind, include(kind) + &include(&namespace(kind)));
        if has_collection {
            let collection = format!("{kind}Collection");
            references += &reference(&collection, include(&collection));
        }
    }
    let root = namespace("ServiceRoot");
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<edmx:Edmx xmlns:edmx="http://docs.oasis-open.org/odata/ns/edmx" Version="4.0">
{references}  <edmx:DataServices>
    <Schema xmlns="http://docs.oasis-open.org/odata/ns/edm" Namespace="Service">
      <EntityContainer Name="Service" Extends="{root}.ServiceContainer"/>
    </Schema>
  </edmx:DataServices>
</edmx:Edmx>
"#
    )
}
