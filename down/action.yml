name: Playpen down
description: Takes down the lab of the action `up`, uploads its evidence, and writes the diagnosis to the job's summary
branding: {icon: server, color: green}

inputs:
  artifact-name:
    description: What the evidence is uploaded as. By default it is playpen, the job's name and a random number

# The last step of `up` cannot upload anything, since a step in JavaScript cannot use another action.
runs:
  using: composite
  steps:
    - id: job
      if: always()
      shell: bash
      run: exec "$GITHUB_ACTION_PATH/../hack/action" collect
    - if: always() && steps.job.outputs.artifacts != ''
      shell: bash
      env:
        ARTIFACTS: ${{ steps.job.outputs.artifacts }}
      run: exec "$GITHUB_ACTION_PATH/../hack/action" summary
    - if: always() && steps.job.outputs.artifacts != ''
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact-name || steps.job.outputs.name }}
        path: ${{ steps.job.outputs.artifacts }}
        if-no-files-found: ignore
