# A workflow for your repository. Write the place of Playpen's own in place of OWNER/playpen.
name: Provision
on: [pull_request]

jobs:
  provision:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: OWNER/playpen@v0.1.0
        with:
          # From `playpen tokens create`. Without it, the machine runs on the runner itself.
          kubeconfig: ${{ secrets.PLAYPEN_KUBECONFIG }}
          run: |
            # Start your provisioner on $PLAYPEN_INTERFACE here.
            playpen boot pxe
            playpen power on
            playpen console --until 'Start PXE' --timeout 3m
