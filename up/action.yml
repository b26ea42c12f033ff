name: Playpen up
description: Keeps a lab of machines that behave like bare-metal servers up until the job ends
branding: {icon: server, color: green}

inputs:
  lab:
    description: The path of a lab file
  kubeconfig:
    description: The text of a kubeconfig, such as `playpen tokens create` prints. Without one, the machines run on the runner
  pool:
    description: The pool to borrow from
  architecture:
    description: amd64 or arm64
  count:
    description: How many machines, up to 16
  control-plane:
    description: A version of Kubernetes such as 1.34, or `true` for the newest, to borrow a control plane too
  flags:
    description: More flags for `playpen up`, with spaces or newlines between, such as --egress

# Only an action in JavaScript can have a step that runs however the job ends.
runs:
  using: node24
  main: up.mjs
  post: down.mjs
