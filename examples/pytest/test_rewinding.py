"""Each of these tests starts with a machine that is waiting for DHCP, though it has booted only once."""

from pathlib import Path

import pytest
from conftest import Machine


@pytest.fixture(scope="module")
def prepared(shared_machine: Machine, tmp_path_factory: pytest.TempPathFactory) -> Machine:
    """Yours would install an operating system here."""
    image = tmp_path_factory.mktemp("images") / "disk.raw"
    image.write_bytes(b"installed")
    shared_machine.run("playpen", "disk", "import", str(image))
    shared_machine.run("playpen", "power", "on")
    shared_machine.run("playpen", "console", "--until", "Start PXE", "--timeout", "3m")
    return shared_machine


@pytest.mark.parametrize("contents", [b"first", b"second"])
def test_it_starts_on_and_installed(rewound: Machine, contents: bytes, tmp_path: Path) -> None:
    image = tmp_path / "disk.raw"
    rewound.run("playpen", "disk", "export", str(image))
    with image.open("rb") as disk:
        assert disk.read(9) == b"installed"
    assert rewound.run("playpen", "power") == "on\n"

    # The next test finds none of this.
    image.write_bytes(contents)
    rewound.run("playpen", "power", "off")
    rewound.run("playpen", "disk", "import", str(image))
