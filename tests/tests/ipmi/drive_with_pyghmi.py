"""Drives a machine with pyghmi, as OpenStack's and Lenovo's tools do."""

import sys

from pyghmi.ipmi.command import Command

bmc = Command(sys.argv[1], sys.argv[2], sys.argv[3])
assert bmc.get_power()["powerstate"] == "off"
bmc.set_bootdev("network", persist=True, uefiboot=True)
boot = bmc.get_bootdev()
assert (boot["bootdev"], boot["persistent"], boot["uefimode"]) == ("network", True, True), boot
assert bmc.set_power("on", wait=True)["powerstate"] == "on"
bmc.set_power("reset")
assert bmc.set_power("off", wait=True)["powerstate"] == "off"
