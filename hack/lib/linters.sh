# shellcheck shell=bash
# Fetching what checks the workflows and the alert rules. Needs base.sh, apt.sh and fetch.sh.

# Only for its own download; any recent one will do.
ACTIONLINT_VERSION=1.7.12

ensure_actionlint() {
  local name=actionlint_$ACTIONLINT_VERSION archive=$CACHE/actionlint.tar.gz
  local release=https://github.com/rhysd/actionlint/releases/download/v$ACTIONLINT_VERSION
  if have actionlint || from_conda_forge actionlint "$CACHE/bin" actionlint; then return; fi
  download "$release/${name}_linux_$(host_architecture).tar.gz" "$release/${name}_checksums.txt" "$archive"
  tar --extract --file "$archive" --directory "$CACHE/bin" actionlint
  rm "$archive"
}

# It checks the JavaScript of the action and of the page.
ensure_deno() {
  have deno || from_conda_forge deno "$CACHE/bin" deno || die "deno is not installed" "Install it, and run this again."
}

ensure_promtool() {
  if have promtool; then return; fi
  have apt-get || die "promtool is not installed" "Install Prometheus, and run this again."
  apt_update
  # Newer releases of Debian package it apart.
  if apt-cache show promtool 2>/dev/null | grep --quiet '^Package:'; then
    apt_unpack promtool
  else
    apt_unpack prometheus
  fi
}
