"""Run these with `PLAYPEN_RUN_FLAGS=--local pytest examples/pytest`. The second needs dnsmasq."""

from pathlib import Path

from conftest import Machine


def test_a_machine_starts_off(machine: Machine) -> None:
    assert machine.run("playpen", "power") == "off\n"


def test_it_asks_our_dhcp_server_for_an_address(machine: Machine, tmp_path: Path) -> None:
    env, leases = machine.env, tmp_path / "leases"
    env["PATH"] += ":/usr/sbin"  # where Debian has dnsmasq
    machine.start(
        *("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--port=0", f"--dhcp-leasefile={leases}"),
        f"--interface={env['PLAYPEN_INTERFACE']}",
        f"--dhcp-range={env['PLAYPEN_GUEST_IP']},{env['PLAYPEN_GUEST_IP']}",
        "--dhcp-boot=boot.efi",
    )
    machine.run("playpen", "boot", "pxe")
    machine.run("playpen", "power", "on")
    leased = f"Station IP address is {env['PLAYPEN_GUEST_IP']}"
    machine.run("playpen", "console", "--until", leased, "--timeout", "3m")
    assert env["PLAYPEN_GUEST_MAC"] in leases.read_text()
