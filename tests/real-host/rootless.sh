# shellcheck shell=bash
# `run` works without root. Where AppArmor forbids that, it says what to do, and doing that helps.

[[ $(</sys/module/apparmor/parameters/enabled) == Y ]]
useradd --create-home user
run() {
  setpriv --reuid user --regid user --clear-groups --reset-env env --chdir /home/user \
    playpen run --local --runner-accelerator emulated --runner-memory 256Mi --wait "${PATIENCE}s" -- \
    sh -c 'playpen power on && playpen power'
}
[[ $(run) == on ]]

# Ubuntu lets the namespace be made, and then denies all capabilities in it. A kernel can also refuse the namespace.
for rule in 'userns,' 'capability,'; do
  apparmor_parser --replace <<PROFILE
abi <abi/4.0>,
profile restricted /usr/local/bin/* flags=(attach_disconnected) {
  file, network, signal, unix, ptrace, mount, $rule
}
PROFILE
  if run 2>said; then exit 1; fi
  cat said
  grep --quiet "AppArmor.*{ userns, }" said
done

# As the manual has it.
sed -n '/^sudo tee .etc.apparmor.d/,/^sudo apparmor_parser/ { s/^sudo //; p }' /repo/docs/tunnel.md | bash -e
[[ $(run) == on ]]
