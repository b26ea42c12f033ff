apiVersion: v2
name: playpen
description: Lends CI jobs virtual machines that behave like bare-metal servers
type: application
# hack/manifests keeps both in step with Cargo.toml.
version: 0.1.0
appVersion: 0.1.0
annotations:
  licenses: Apache-2.0
