# Pools for `kubectl apply --namespace playpen`, or for `playpen serve --pools`.
# docs/pools.md has every field. What a pool leaves out comes from the operator's flags.

# Nothing runs until a request waits. Three stay ready in Berlin's office hours.
apiVersion: fleet.playpen.unbounded-cloud.io/v1alpha1
kind: Pool
metadata:
  name: small
spec:
  warm: 0
  maximum: 8
  machine:
    cpus: 1
    memory: 512Mi
  autoscaling:
    scaleDownDelay: 10m
    schedules:
      - {name: weekend, start: 2026-01-03T00:00, end: 2026-01-05T00:00, repeat: weekly, timeZone: Europe/Berlin, warm: 0}
      - {name: office, start: 2026-01-01T08:00, end: 2026-01-01T18:00, repeat: daily, timeZone: Europe/Berlin, warm: 3}
---
# Three disks and an Intel NIC.
apiVersion: fleet.playpen.unbounded-cloud.io/v1alpha1
kind: Pool
metadata:
  name: storage
spec:
  warm: 1
  machine:
    memory: 1Gi
    nicModel: e1000
    disks: [{size: 2Gi}, {size: 1Gi}, {size: 1Gi}]
