"""Drives a machine with sushy, the Redfish library of Ironic, in the order that Ironic does.

Run it inside `playpen run`, with the URL of an image.
"""

import os
import sys

import sushy
from sushy import exceptions

image = sys.argv[1]
root = sushy.Sushy(
    os.environ["PLAYPEN_REDFISH_URL"] + "/redfish/v1",
    username=os.environ["PLAYPEN_REDFISH_USERNAME"],
    password=os.environ["PLAYPEN_REDFISH_PASSWORD"],
    verify=os.environ["PLAYPEN_REDFISH_CA"],
)
system = root.get_system()
manager = system.managers[0]
assert len(root.get_session_service().sessions.members_identities) == 1, "it fell back to Basic"

# Inspection.
assert system.ethernet_interfaces.summary == {os.environ["PLAYPEN_GUEST_MAC"]: sushy.State.ENABLED}
assert system.processors.summary.count == 1
assert system.processors.summary.architecture == sushy.ProcessorArchitecture.X86
assert system.processors.get_members()[0].instruction_set == sushy.InstructionSet.X86_64
assert system.memory_summary.size_gib == 1
assert system.storage.max_drive_size_bytes == system.simple_storage.max_size_bytes == 20 << 30
assert system.storage.get_members()[0].volumes.get_members() == []
assert system.chassis[0].serial_number == system.serial_number
assert manager.firmware_version and manager.systems[0].uuid == system.uuid

# BIOS settings. Ironic has every value as a string.
registry = system.bios.get_attribute_registry().registry_entries.attributes
assert {entry.name for entry in registry} == set(system.bios.attributes)
system.bios.set_attributes({"TpmState": "Disabled", "ActiveCores": "1"}, apply_time=sushy.ApplyTime.ON_RESET)
assert system.bios.pending_attributes["TpmState"] == "Disabled"
assert system.bios.attributes["TpmState"] == "Enabled"

# Virtual media, through the System and through the Manager.
drive = system.virtual_media.get_members()[0]
assert sushy.VirtualMediaType.CD in drive.media_types
try:
    drive.insert_media(image + ".missing")
    raise AssertionError("a missing image was accepted")
except exceptions.BadRequestError as refusal:
    assert "404" in str(refusal), refusal
drive.insert_media(image, inserted=True, write_protected=True)
same_drive = manager.virtual_media.get_members()[0]
assert same_drive.inserted and same_drive.image == image

# An override, with no refresh between two changes, and then power.
system.set_system_boot_options(mode=sushy.BootSourceOverrideMode.UEFI)
system.secure_boot.set_enabled(True)
system.set_indicator_led(sushy.IndicatorLED.BLINKING)
system.set_system_boot_options(sushy.BootSource.CD, enabled=sushy.BootSourceOverrideEnabled.ONCE)
system.refresh(force=True)
assert (system.boot.target, system.power_state) == (sushy.BootSource.CD, sushy.PowerState.OFF)
system.reset_system(sushy.ResetType.ON)
system.refresh(force=True)
assert system.power_state == sushy.PowerState.ON
assert system.indicator_led == sushy.IndicatorLED.BLINKING
assert system.boot.enabled == sushy.BootSourceOverrideEnabled.DISABLED
assert system.bios.attributes["TpmState"] == "Disabled"
assert system.secure_boot.current_boot == sushy.SecureBootCurrentBoot.ENABLED

system.set_system_boot_options(
    sushy.BootSource.UEFI_HTTP, enabled=sushy.BootSourceOverrideEnabled.CONTINUOUS, http_boot_uri=image
)
system.refresh(force=True)
assert system.boot.http_boot_uri == image
system.reset_system(sushy.ResetType.FORCE_RESTART)

# Cleaning. The reset of the BMC ends the session, and sushy must find its way back in.
manager.reset_manager(sushy.ResetType.GRACEFUL_RESTART)
same_drive.eject_media()
drive.refresh(force=True)
assert not drive.inserted and drive.image is None and drive.image_name is None
system.secure_boot.reset_keys(sushy.SecureBootResetKeysType.RESET_ALL_KEYS_TO_DEFAULT)
system.bios.reset_bios()
system.reset_system(sushy.ResetType.FORCE_OFF)
system.refresh(force=True)
assert system.power_state == sushy.PowerState.OFF
print("sushy is done")
