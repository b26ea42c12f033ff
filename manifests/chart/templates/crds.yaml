{{- /*
Not in crds/, which Helm neither upgrades nor removes: runner pods and the TLS
Secret are owned by the CRD of claims, so removing it is what makes an uninstall complete.
Included as a file, so that nothing in a description is taken for a template.
*/ -}}
{{ .Files.Get "generated/claims.yaml" | trim }}
---
{{ .Files.Get "generated/pools.yaml" | trim }}
