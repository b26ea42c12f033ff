name: Playpen
description: Runs a script beside the network cable of a machine that behaves like a bare-metal server
branding: {icon: server, color: green}

inputs:
  run:
    description: The bash script to run. It stops at its first error, and has the variables of `playpen run`
    required: true
  lab:
    description: The path of a lab file
  kubeconfig:
    description: The text of a kubeconfig, such as `playpen tokens create` prints. Without one, the machine runs on the runner
  pool:
    description: The pool to borrow from
  architecture:
    description: amd64 or arm64
  count:
    description: How many machines, up to 16
  control-plane:
    description: A version of Kubernetes such as 1.34, or `true` for the newest, to borrow a control plane too
  flags:
    description: More flags for `playpen run`, with spaces or newlines between, such as --egress
  artifact-name:
    description: What the evidence is uploaded as. By default it is playpen, the job's name and a random number

runs:
  using: composite
  steps:
    - id: job
      shell: bash
      # The inputs go through variables, so that none is ever read as a part of this script.
      env:
        INPUT_RUN: ${{ inputs.run }}
        INPUT_LAB: ${{ inputs.lab }}
        INPUT_KUBECONFIG: ${{ inputs.kubeconfig }}
        INPUT_POOL: ${{ inputs.pool }}
        INPUT_ARCHITECTURE: ${{ inputs.architecture }}
        INPUT_COUNT: ${{ inputs.count }}
        INPUT_CONTROL_PLANE: ${{ inputs.control-plane }}
        INPUT_FLAGS: ${{ inputs.flags }}
        ACTION_REPOSITORY: ${{ github.action_repository }}
        ACTION_REF: ${{ github.action_ref }}
      run: exec "$GITHUB_ACTION_PATH/hack/action" run
    - if: (failure() || cancelled()) && steps.job.outputs.artifacts != ''
      shell: bash
      env:
        ARTIFACTS: ${{ steps.job.outputs.artifacts }}
      run: exec "$GITHUB_ACTION_PATH/hack/action" summary
    - if: (failure() || cancelled()) && steps.job.outputs.artifacts != ''
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact-name || steps.job.outputs.name }}
        path: ${{ steps.job.outputs.artifacts }}
        if-no-files-found: ignore
