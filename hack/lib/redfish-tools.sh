# shellcheck shell=bash
# The Python programs that test the BMC, in virtual environments. Needs base.sh.

# Debian packages the part of venv that installs pip separately.
have_python_venv() {
  python3 -c 'import ensurepip, venv' &>/dev/null
}

# ensure_python_tools FOLDER_NAME REQUIREMENTS_FILE
ensure_python_tools() {
  local folder=$CACHE/$1 requirements=$REPO/hack/lib/$2
  # Copied last, so that an interrupted run is not taken for a finished one.
  if cmp --silent "$requirements" "$folder/requirements.txt" && [[ -x $folder/bin/python ]]; then return; fi

  say "Installing hack/lib/$2 into $folder"
  quietly python3 -m venv --clear "$folder" ||
    die "python3 could not make a virtual environment" "Fix what it reports above, and run this again."
  quietly "$folder/bin/python" -m pip install --disable-pip-version-check --requirement "$requirements" ||
    die "pip could not install hack/lib/$2" "Fix what it reports above, and run this again."
  cp "$requirements" "$folder/requirements.txt"
}
