# shellcheck shell=bash
# The Python programs that test the BMC, in a virtual environment. Needs base.sh.

REDFISH_TOOLS=$CACHE/redfish
REDFISH_REQUIREMENTS=$REPO/hack/lib/redfish-requirements.txt

# Debian packages the part of venv that installs pip separately.
have_python_venv() {
  python3 -c 'import ensurepip, venv' &>/dev/null
}

ensure_redfish_tools() {
  # Copied last, so that an interrupted run is not taken for a finished one.
  local installed=$REDFISH_TOOLS/requirements.txt
  if cmp --silent "$REDFISH_REQUIREMENTS" "$installed" && [[ -x $REDFISH_TOOLS/bin/python ]]; then return; fi

  say "Installing the Redfish validators into $REDFISH_TOOLS"
  quietly python3 -m venv --clear "$REDFISH_TOOLS" ||
    die "python3 could not make a virtual environment" "Fix what it reports above, and run this again."
  quietly "$REDFISH_TOOLS/bin/python" -m pip install --disable-pip-version-check --requirement "$REDFISH_REQUIREMENTS" ||
    die "pip could not install the Redfish validators" "Fix what it reports above, and run this again."
  cp "$REDFISH_REQUIREMENTS" "$installed"
}
